package input

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize stops a wrong file, such as the events, from being read whole.
const maxFileSize = 1 << 20

// ReadFile returns a file's text, and heeds a byte-order mark: PowerShell saves a
// command's output as UTF-16.
func ReadFile(path string) (string, error) { return ReadUpTo(path, maxFileSize) }

// ReadUpTo is ReadFile for a file that may have up to limit bytes, which is a whole number of MiB.
func ReadUpTo(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	saved, err := io.ReadAll(io.LimitReader(file, int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(saved) > limit {
		return "", fmt.Errorf("%s is over %d MiB; is it the right file?", path, limit>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	// The decoder puts U+FFFD in place of broken UTF-16, and UTF-16 without its
	// mark is full of NULs. The message quotes nothing, as the text may be secret.
	decoded := !bytes.HasSuffix(saved, text)
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 || decoded && bytes.ContainsRune(line, utf8.RuneError) {
			return "", fmt.Errorf("%s: line %d is not UTF-8 text: save the file as UTF-8", path, i+1)
		}
	}
	return string(text), nil
}
