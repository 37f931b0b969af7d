package credentials

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// An equality reads a value, or its first or last parts, from events.
type equality struct {
	attribute *schema.Attribute
	// parts is 0 for the whole value.
	parts   int
	fromEnd bool
	// written is sorted, and empty in a blank.
	written []string
}

func equalitiesOf(t *schema.Type, encoded []*wire.Equality) (equalities []equality, err error) {
	for _, e := range encoded {
		i := slices.IndexFunc(t.Attributes, func(a *schema.Attribute) bool { return a.Name == e.GetAttribute() })
		if i < 0 {
			return nil, fmt.Errorf("the schema has no attribute %.80q", e.GetAttribute())
		}
		equalities = append(equalities, equality{
			attribute: t.Attributes[i], parts: int(max(e.GetPrefix(), e.GetSuffix())), fromEnd: e.GetSuffix() > 0,
			written: e.GetValues(),
		})
	}
	return equalities, nil
}

// appendValue appends what the equality reads, as wire.Join would. It reports false if that is missing or too short.
func (e *equality) appendValue(dst []byte, values schema.Values) (_ []byte, present bool) {
	v, start := values[e.attribute.Index], len(dst)
	if e.parts > 0 && v.Present {
		v.Text, v.Present = e.affix(v.Text)
	}
	if !v.Present {
		return dst, false
	}
	dst = appendOperand(append(dst, make([]byte, lengthSize)...), e.attribute, v)
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-lengthSize))
	return dst, true
}

// affix returns the first or last parts of a string, if it has so many.
func (e *equality) affix(text string) (affix string, long bool) {
	if e.attribute.Separator != "" {
		parts := e.attribute.Parts(text, e.fromEnd)
		return trie{e.attribute, e.fromEnd}.text(parts[:min(len(parts), e.parts)]), len(parts) >= e.parts
	}
	// A string that only filters may be megabytes long, so it is not split into all its characters.
	rest := text
	for range e.parts {
		switch {
		case rest == "":
			return "", false
		case e.fromEnd:
			_, size := utf8.DecodeLastRuneInString(rest)
			rest = rest[:len(rest)-size]
		default:
			_, size := utf8.DecodeRuneInString(rest)
			rest = rest[size:]
		}
	}
	if e.fromEnd {
		return text[len(rest):], true
	}
	return text[:len(text)-len(rest)], true
}

// appendOperand appends the one spelling that a value has in patterns and identities.
func appendOperand(dst []byte, a *schema.Attribute, v schema.Value) []byte {
	switch a.Kind {
	case schema.String:
		return append(dst, v.Text...)
	case schema.Boolean:
		return strconv.AppendBool(dst, v.Bool)
	}
	return v.AppendNumber(dst)
}

// equalityOf returns the equality whose operands are some values of an attribute.
func equalityOf(a *schema.Attribute, values []schema.Value) *wire.Equality {
	e := &wire.Equality{Attribute: a.Name}
	for _, v := range values {
		e.Values = append(e.Values, string(appendOperand(nil, a, v)))
	}
	slices.Sort(e.Values)
	e.Values = slices.Compact(e.Values)
	return e
}

// affixEquality returns the equality for starts_with or ends_with.
func affixEquality(test *filter.Expr) *wire.Equality {
	t := trie{test.Attribute, test.Op == filter.EndsWith}
	parts := t.AffixParts(test.Operands[0].Text, t.fromEnd)
	e := &wire.Equality{Attribute: t.Name, Values: []string{t.text(parts)}}
	if t.fromEnd {
		e.Suffix = uint32(len(parts))
	} else {
		e.Prefix = uint32(len(parts))
	}
	return e
}
