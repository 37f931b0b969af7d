package input

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTextIsReadAsSavedOrRefused(t *testing.T) {
	const refusal = "is not UTF-8 text"
	for content, want := range map[string]string{
		"a = \"é\uFFFD\"":                     "a = \"é\uFFFD\"",
		"\uFEFFa":                             "a",
		"\xff\xfea\x00\xe9\x00":               "aé",
		"a\n# K\xf6ln":                        "line 2 " + refusal,
		"a\x00=\x00":                          "line 1 " + refusal,
		"\xff\xfea\x00\n\x00\x00\xd8\x61\x00": "line 2 " + refusal,
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := ReadFile(path)
		if err == nil && got != want || err != nil && !strings.Contains(err.Error(), path+": "+want) {
			t.Errorf("%q gave %q, %v; want %q", content, got, err, want)
		}
	}
}
