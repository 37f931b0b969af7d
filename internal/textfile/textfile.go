// Package textfile reads the small files that people write: schemas, settings
// and tokens.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize stops a wrong file, such as the events, from being read whole.
const maxSize = 1 << 20

// Read returns a file's text, and heeds a byte-order mark: PowerShell saves a
// command's output as UTF-16.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if len(text) > maxSize {
		return "", fmt.Errorf("%s is over 1 MiB; is it the right file?", path)
	}
	return string(text), err
}
