package filter

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An Error points at the place in a filter or grant where it goes wrong.
type Error struct {
	Source string
	// Offset is in bytes.
	Offset  int
	Message string
}

// Error gives the column and the cause, then the source with a caret below it.
func (e *Error) Error() string {
	const context = 60
	source := []rune(strings.Map(printable, e.Source))
	column := utf8.RuneCountInString(e.Source[:e.Offset])
	from, to := max(0, column-context), min(len(source), column+context)
	return fmt.Sprintf("column %d: %s\n    %s\n    %s^", column+1, e.Message, string(source[from:to]), strings.Repeat(" ", column-from))
}

func printable(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

type tokenKind int

const (
	end tokenKind = iota
	word
	number
	quoted
	symbol
	variable
)

type token struct {
	kind   tokenKind
	text   string
	offset int
}

// is reports whether t is the given keyword, in any case, or symbol.
func (t token) is(text string) bool {
	return (t.kind == word || t.kind == symbol) && strings.EqualFold(t.text, text)
}

func (t token) String() string {
	if t.kind == end {
		return "the end"
	}
	return fmt.Sprintf("%.40q", t.text)
}

// misspelt maps what other languages write to what this one does.
var misspelt = map[string]string{"==": "=", "<>": "!=", "=>": ">=", "=<": "<=", "&&": "and", "||": "or"}

// scan splits source[offset:] into tokens, the last of kind end.
func scan(source string, offset int) ([]token, error) {
	var tokens []token
	for {
		rest := strings.TrimLeftFunc(source[offset:], unicode.IsSpace)
		offset = len(source) - len(rest)
		if rest == "" {
			return append(tokens, token{kind: end, offset: offset}), nil
		}
		next, size, problem := scanToken(rest)
		if problem != "" {
			return nil, &Error{Source: source, Offset: offset + size, Message: problem}
		}
		next.offset = offset
		tokens = append(tokens, next)
		offset += size
	}
}

// scanToken reads the token that rest starts with. If there is a problem, size is the offset at which it lies.
func scanToken(rest string) (next token, size int, problem string) {
	first, _ := utf8.DecodeRuneInString(rest)
	pair := rest[:min(2, len(rest))]
	run := func(kind tokenKind, others string) (token, int, string) {
		after := strings.TrimLeftFunc(rest, func(r rune) bool {
			return unicode.IsLetter(r) || unicode.IsNumber(r) || strings.ContainsRune(others, r)
		})
		size := len(rest) - len(after)
		return token{kind: kind, text: rest[:size]}, size, ""
	}
	switch {
	case first == '"' || first == '\'':
		return scanQuoted(rest)
	case unicode.IsLetter(first) || first == '_':
		return run(word, "_")
	case first == '$':
		name, _ := utf8.DecodeRuneInString(rest[1:])
		if !unicode.IsLetter(name) && name != '_' {
			return token{}, 0, "a $ outside quotes must start the name of an identity attribute, such as $airline"
		}
		next, size, _ = scanToken(rest[1:])
		return token{kind: variable, text: "$" + next.text}, size + 1, ""
	case unicode.IsDigit(first) || strings.ContainsRune("+-.", first):
		return run(number, "+-._:")
	case misspelt[pair] != "":
		return token{}, 0, fmt.Sprintf("write %s in place of %s", misspelt[pair], pair)
	case pair == "<=" || pair == ">=" || pair == "!=":
		return token{kind: symbol, text: pair}, 2, ""
	case strings.ContainsRune("=<>(),", first):
		return token{kind: symbol, text: rest[:1]}, 1, ""
	case strings.ContainsRune("“”‘’", first):
		return token{}, 0, `use straight quotes, " or '`
	}
	return token{}, 0, fmt.Sprintf("unexpected %q", first)
}
