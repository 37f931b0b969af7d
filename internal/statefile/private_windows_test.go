package statefile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/windows"
)

const everyone = ";;;WD)"

// share lets everyone read a file, or a folder and all that is made in it.
func share(t *testing.T, path string) {
	t.Helper()
	descriptor, err := windows.SecurityDescriptorFromString("D:(A;OICI;FA" + everyone)
	check(t, err)
	dacl, _, err := descriptor.DACL()
	check(t, err)
	check(t, windows.SetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION, nil, nil, dacl, nil))
}

func isPrivate(t *testing.T, path string) bool {
	t.Helper()
	descriptor, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	check(t, err)
	return strings.Contains(descriptor.String(), "(A;") && !strings.Contains(descriptor.String(), everyone)
}

func TestWriteWaitsForAReaderToCloseTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	check(t, Write(path, []byte("first")))
	reader, err := os.Open(path)
	check(t, err)
	time.AfterFunc(200*time.Millisecond, func() { reader.Close() })
	check(t, Write(path, []byte("second")))
}
