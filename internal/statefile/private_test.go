package statefile

import (
	"os"
	"path/filepath"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sharedDir(t *testing.T) string {
	dir := t.TempDir()
	share(t, dir)
	return dir
}

func TestAStateFolderIsPrivateUnlessItHoldsOtherFiles(t *testing.T) {
	fresh, empty, used := filepath.Join(sharedDir(t), "new", "state"), sharedDir(t), sharedDir(t)
	check(t, os.WriteFile(filepath.Join(used, "notes"), nil, 0o644))
	for dir, want := range map[string]bool{fresh: true, empty: true, used: false} {
		check(t, MakeDir(dir))
		if got := isPrivate(t, dir); got != want {
			t.Errorf("%s: private is %t, want %t", dir, got, want)
		}
	}
}

func TestFilesArePrivateEvenInASharedFolder(t *testing.T) {
	dir := sharedDir(t)
	written, created, copied := filepath.Join(dir, "written"), filepath.Join(dir, "created"), filepath.Join(dir, "copied")
	check(t, Write(written, []byte("secret")))
	check(t, os.WriteFile(copied, []byte("secret"), 0o644))
	share(t, copied)
	for _, path := range []string{created, copied} {
		file, err := OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		check(t, err)
		check(t, file.Close())
	}
	read := filepath.Join(dir, "read")
	check(t, os.WriteFile(read, []byte("secret"), 0o644))
	share(t, read)
	_, err := Read(read)
	check(t, err)
	for path, want := range map[string]bool{written: true, created: true, copied: true, read: true, dir: false} {
		if got := isPrivate(t, path); got != want {
			t.Errorf("%s: private is %t, want %t", path, got, want)
		}
	}
	if data, err := os.ReadFile(copied); string(data) != "secret" {
		t.Errorf("the file holds %q, %v", data, err)
	}
}
