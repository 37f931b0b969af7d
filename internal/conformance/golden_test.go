package conformance

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"
	"testing"
)

var (
	update  = flag.Bool("update", false, "write the vectors and state folders that are missing")
	rewrite = flag.Bool("rewrite", false, "replace all vectors and state folders, and so give up the formats that they hold")
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *rewrite {
		*update = true
		if err := errors.Join(os.RemoveAll("testdata/vectors"), os.RemoveAll(savedState)); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// must is for calls that fail only if the test itself is wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A blob is hex in JSON.
type blob []byte

func (b blob) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

func (b *blob) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode(nil, text)
	return err
}

func wanted(path string) bool {
	_, err := os.Stat(path)
	return *update && os.IsNotExist(err)
}

// golden reads a file of testdata. Under -update, write first makes one that is missing.
func golden[T any](t testing.TB, name string, write func() T) (content T) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if wanted(path) {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		check(t, encoder.Encode(write()))
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, text.Bytes(), 0o644))
	}
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, json.Unmarshal(data, &content))
	return content
}
