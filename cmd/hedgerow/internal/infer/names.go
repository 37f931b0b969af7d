package infer

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// name gives each column a name that filters can use: its field if that will
// do, or else the words before any unit in brackets, or else all its words.
func name(columns []*column) map[*column]string {
	short := func(c *column) string {
		if i := strings.IndexAny(c.field, "[("); i > 0 {
			return slug(c.field[:i])
		}
		return slug(c.field)
	}
	names, taken, wanted := map[*column]string{}, map[string]bool{}, map[string]int{}
	for _, c := range columns {
		wanted[short(c)]++
		if schema.IsName(c.field) {
			names[c], taken[c.field] = c.field, true
		}
	}
	for _, c := range columns {
		base := short(c)
		if wanted[base] > 1 {
			base = slug(c.field)
		}
		for n, next := 2, base; names[c] == ""; n, next = n+1, base+"_"+strconv.Itoa(n) {
			if !taken[next] {
				names[c], taken[next] = next, true
			}
		}
	}
	return names
}

func slug(text string) string {
	words := strings.FieldsFunc(strings.ToLower(norm.NFC.String(text)), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	joined := fmt.Sprintf("%.48s", strings.Join(words, "_"))
	if !schema.IsName(joined) {
		joined = "field_" + joined
	}
	return strings.TrimSuffix(joined, "_")
}
