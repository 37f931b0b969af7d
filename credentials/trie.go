package credentials

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Neither byte occurs in UTF-8, so no string can imitate them.
const (
	segmentEnd = "\xfe"
	stringEnd  = "\xff"
)

// trie nests strings by their first or last Depth parts. A path spells out
// those parts; a leaf's spells out the whole string, and then stringEnd.
type trie struct {
	*schema.Attribute
	fromEnd bool
}

func (t trie) shape() string {
	if t.fromEnd {
		return "suffixes"
	}
	return "prefixes"
}

func (t trie) levels() int { return t.Depth + 1 }

func (t trie) level(path string) int {
	switch {
	case strings.HasSuffix(path, stringEnd):
		return t.levels()
	case t.Separator != "":
		return strings.Count(path, segmentEnd)
	}
	return utf8.RuneCountInString(path)
}

func (t trie) encode(parts []string) string {
	if t.Separator == "" || len(parts) == 0 {
		return strings.Join(parts, "")
	}
	return strings.Join(parts, segmentEnd) + segmentEnd
}

func (t trie) decode(path string) (parts []string, whole bool) {
	path, whole = strings.CutSuffix(path, stringEnd)
	if t.Separator == "" {
		return strings.Split(path, ""), whole
	}
	return strings.Split(strings.TrimSuffix(path, segmentEnd), segmentEnd), whole
}

func (t trie) lineage(path string) []string {
	parts, whole := t.decode(path)
	var paths []string
	for i := range min(len(parts), t.Depth) {
		paths = append(paths, t.encode(parts[:i+1]))
	}
	if whole {
		paths = append(paths, path)
	}
	return paths
}

func (t trie) leaf(v schema.Value) string {
	if t.Separator == "" && !t.fromEnd {
		return v.Text + stringEnd
	}
	return t.encode(t.Parts(v.Text, t.fromEnd)) + stringEnd
}

// operator returns the comparison that walks down this trie.
func (t trie) operator() filter.Op {
	if t.fromEnd {
		return filter.EndsWith
	}
	return filter.StartsWith
}

func (t trie) cover(set valueSet) []string {
	var paths []string
	strs := set.(stringSet)
	for _, v := range strs.listed {
		paths = append(paths, t.leaf(v))
	}
	if affix := strs.affix(t.operator()); affix != nil && t.Depth > 0 {
		parts := t.AffixParts(affix.Operands[0].Text, t.fromEnd)
		paths = append(paths, t.encode(parts[:min(len(parts), t.Depth)]))
	}
	return t.simplify(paths)
}

func (t trie) isUnion(set valueSet) bool {
	tests := set.(stringSet).tests
	return len(tests) == 0 || (len(tests) == 1 && tests[0].Op == t.operator() &&
		len(t.AffixParts(tests[0].Operands[0].Text, t.fromEnd)) <= t.Depth)
}

func (trie) simplify(paths []string) []string { return outermost(paths) }

// share has no data to go by. It takes each part to keep a quarter of the
// events, and a whole string to be as rare as one cell of the default 256.
func (t trie) share(path string) float64 {
	const rarest = 1.0 / 256
	if strings.HasSuffix(path, stringEnd) {
		return rarest
	}
	return max(math.Pow(4, -float64(t.level(path))), 2*rarest)
}

// text puts the parts of a path back together.
func (t trie) text(parts []string) string {
	if t.fromEnd {
		parts = slices.Clone(parts)
		slices.Reverse(parts)
	}
	return strings.Join(parts, t.Separator)
}

// affixText is the inverse of Attribute.AffixParts.
func (t trie) affixText(parts []string) string {
	if parts[len(parts)-1] == "" {
		parts = append(slices.Clip(parts), "")
	}
	return t.text(parts)
}

func (t trie) label(path string) string {
	parts, whole := t.decode(path)
	if whole {
		return fmt.Sprintf("%s = %q", t.Name, t.text(parts))
	}
	return fmt.Sprintf("%s %s %q", t.Name, t.operator(), t.affixText(parts))
}

// outermost returns, in order, the paths that no other contains.
func outermost(paths []string) []string {
	var kept []string
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if len(kept) == 0 || !strings.HasPrefix(path, kept[len(kept)-1]) {
			kept = append(kept, path)
		}
	}
	return kept
}
