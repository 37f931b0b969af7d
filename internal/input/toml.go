package input

import (
	"fmt"
	"strings"
)

// Limits on a key's path, with the tables around it. Each part of a key and each
// bracket is a level.
const (
	maxLevels    = 16
	maxPathBytes = 512
)

type path struct{ levels, bytes int }

func (p path) with(key string, dots int) path {
	return path{p.levels + dots + 1, p.bytes + len(strings.TrimSpace(key))}
}

// CheckTOML refuses TOML that would be costly to parse: the parser keeps the whole
// path of every key, so 8 KB of nested tables take 500 MB. It looks only at keys
// and brackets, and leaves all other faults to the parser.
func CheckTOML(source string) error {
	var (
		around      = []path{{}} // the table, and each open bracket
		at          path
		start, dots int // of what may be a key
		inHeader    bool
	)
	for i := 0; i < len(source); i++ {
		inner := around[len(around)-1]
		switch c := source[i]; {
		case c == '#' || c == '"' || c == '\'':
			i += textLength(source[i:]) - 1
			continue
		case c == '.':
			dots++
			continue
		case c == '=':
			at = inner.with(source[start:i], dots)
		case c == '[' && len(around) == 1 && at == inner:
			inHeader = true
		case c == ']' && inHeader:
			at, inHeader = path{}.with(source[start:i], dots), false
			around[0] = at
		case c == '[' || c == '{':
			at.levels++
			around = append(around, at)
		case (c == ']' || c == '}') && len(around) > 1:
			around = around[:len(around)-1]
		case c == ',' || c == '\n':
			at = inner
		default:
			continue
		}
		if at.levels > maxLevels || at.bytes > maxPathBytes {
			return fmt.Errorf("line %d: a key and its tables are over %d levels deep or longer than %d bytes",
				1+strings.Count(source[:i], "\n"), maxLevels, maxPathBytes)
		}
		start, dots = i+1, 0
	}
	return nil
}

// textLength returns that of the comment or string with which s starts.
func textLength(s string) int {
	end := s[:1]
	if end == "#" {
		comment, _, _ := strings.Cut(s, "\n")
		return len(comment)
	}
	if triple := strings.Repeat(end, 3); strings.HasPrefix(s, triple) {
		end = triple
	}
	for i := len(end); i < len(s); i++ {
		switch {
		case s[i] == '\\' && s[0] == '"':
			i++
		case len(end) == 1 && s[i] == s[0]:
			return i + 1
		case strings.HasPrefix(s[i:], end):
			// A string of several lines may end in quotes of its own.
			return len(s) - len(strings.TrimLeft(s[i:], s[:1]))
		}
	}
	return len(s)
}
