package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A config file is read or refused by name, in any encoding.
func FuzzConfigFile(f *testing.F) {
	f.Add([]byte("[node]\ndir = '~/a'\nlisten = ['127.0.0.1:1']\ndegree = 3\nmdns = false\n[keyserver.run]\nhttp = '127.0.0.1:2'"))
	f.Add([]byte("\xff\xfe[\x00p\x00u\x00b\x00]\x00"))
	f.Add([]byte(strings.Repeat("a={", 2000)))
	root, path := newRootCommand(), filepath.Join(f.TempDir(), "config.toml")
	root.SetErr(io.Discard)
	f.Fuzz(func(t *testing.T, content []byte) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := readConfig(root, path); err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("the error does not name the file: %v", err)
		}
	})
}
