package records

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// number captures the sign, the whole part less its leading zeros, the fraction
// and the exponent.
var number = regexp.MustCompile(`^(?:\+|(-))?0*([0-9]*)(?:(\.[0-9]+)|\.)?([eE][-+]?[0-9]+)?$`)

// appendCell appends a CSV cell as a JSON value of the column's kind.
func (c column) appendCell(dst []byte, cell string) ([]byte, error) {
	if !utf8.ValidString(cell) {
		return nil, errors.New("the cell is not UTF-8 text: save the file as UTF-8")
	}
	if c.attribute == nil || c.attribute.Kind == schema.String {
		if cell == "" {
			return append(dst, "null"...), nil
		}
		return appendString(dst, cell), nil
	}
	switch cell = strings.TrimSpace(cell); strings.ToLower(cell) {
	case "", "na", "n/a", "null":
		return append(dst, "null"...), nil
	}
	if c.attribute.Kind == schema.Boolean {
		v, err := c.attribute.ParseLiteral(cell)
		return strconv.AppendBool(dst, v.Bool), err
	}
	return appendNumber(dst, cell)
}

// appendNumber keeps a number's digits, and changes only what JSON forbids:
// +1, .5, 5. and 007.
func appendNumber(dst []byte, cell string) ([]byte, error) {
	parts := number.FindStringSubmatch(cell)
	if parts == nil || !strings.ContainsAny(strings.TrimSuffix(cell, parts[4]), "0123456789") {
		return nil, fmt.Errorf("%.40q is not a number: write it like -1234.5, or leave the cell empty", cell)
	}
	return append(dst, parts[1]+cmp.Or(parts[2], "0")+parts[3]+parts[4]...), nil
}

// appendString appends valid UTF-8 as a JSON string.
func appendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, c := range []byte(text) {
		switch {
		case c == '"', c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, `\n`...)
		case c < ' ':
			dst = fmt.Appendf(dst, `\u%04x`, c)
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
