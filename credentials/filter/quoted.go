package filter

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	backslashHint = `; write a backslash as \\`
	// unitLength is that of an escape such as \u00fc, which stands for one UTF-16 code unit.
	unitLength = 6
)

// shortEscapes are those of JSON, and the single quote.
var shortEscapes = map[rune]rune{
	'"': '"', '\'': '\'', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t',
}

// escaper escapes no more than it must. Stored grants and durable names are compared with what it writes, so that
// must stay the same from one release to the next.
var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// scanQuoted reads the string that rest starts with. If there is a problem, size is the offset at which it lies.
func scanQuoted(rest string) (next token, size int, problem string) {
	var text strings.Builder
	for i := 1; i < len(rest); {
		switch {
		case rest[i] == rest[0]:
			return token{kind: quoted, text: text.String()}, i + 1, ""
		case rest[i] == '\\' && i+1 < len(rest):
			char, length, problem := scanEscape(rest[i:])
			if problem != "" {
				return token{}, i, problem + backslashHint
			}
			text.WriteRune(char)
			i += length
		default:
			text.WriteByte(rest[i])
			i++
		}
	}
	problem = "this string has no closing quote"
	if strings.Contains(rest, `\`) {
		problem += backslashHint
	}
	return token{}, 0, problem
}

// scanEscape reads the escape that rest starts with. It does not leave that to encoding/json, which would turn half
// of a surrogate pair into U+FFFD without a word.
func scanEscape(rest string) (char rune, size int, problem string) {
	letter, _ := utf8.DecodeRuneInString(rest[1:])
	if char, known := shortEscapes[letter]; known {
		return char, 2, ""
	}
	if letter != 'u' {
		return 0, 0, fmt.Sprintf(`\%c is not an escape`, printable(letter))
	}
	first, ok := scanUnit(rest)
	switch {
	case !ok:
		return 0, 0, `\u needs four hexadecimal digits`
	case !utf16.IsSurrogate(first):
		return first, unitLength, ""
	}
	second, _ := scanUnit(rest[unitLength:])
	char = utf16.DecodeRune(first, second)
	if char == unicode.ReplacementChar {
		return 0, 0, rest[:unitLength] + " is half of a surrogate pair, and no character"
	}
	return char, 2 * unitLength, ""
}

func scanUnit(rest string) (unit rune, ok bool) {
	if len(rest) < unitLength || !strings.HasPrefix(rest, `\u`) {
		return 0, false
	}
	number, err := strconv.ParseUint(rest[2:unitLength], 16, 16)
	return rune(number), err == nil
}
