// Package display writes values for people and scripts to read.
package display

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
)

// JSON returns v as JSON on one line. Unlike json.Marshal it leaves <, >
// and & alone, which filters are full of.
func JSON(v any) ([]byte, error) {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

// Printable escapes whatever a terminal would obey instead of show.
func Printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
