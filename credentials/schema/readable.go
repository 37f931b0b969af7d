package schema

import (
	"bytes"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf16"
)

const (
	// maxNesting is how many objects and arrays of an event may lie inside one another.
	// Common parsers, such as jq's and serde's, stop at about 128, and an event must
	// still be readable inside an envelope or a list.
	maxNesting = 120
	// escapeLength is that of an escape such as \u00fc, which stands for one UTF-16 code unit.
	escapeLength = 6
)

var errTooDeep = fmt.Errorf("the event is nested deeper than the limit of %d levels: flatten it, or send that part as a string", maxNesting)

// CheckReadable refuses JSON that is valid, but at which common parsers stop. Such
// an event would come again at each attempt, and so block a durable subscriber.
// Reading an event does not check this, since it may have been stored before.
func CheckReadable(text []byte) error {
	shallow := bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= maxNesting
	if shallow && !bytes.Contains(text, []byte(`\u`)) {
		return nil
	}
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			size, err := measureEscape(text[i:])
			if err != nil {
				return err
			}
			i += size - 1
		case inString:
		case c == '}', c == ']':
			depth--
		case c == '{', c == '[':
			depth++
			if depth > maxNesting {
				return errTooDeep
			}
		}
	}
	return nil
}

// measureEscape returns how much to skip of the escape that text starts with.
func measureEscape(text []byte) (size int, err error) {
	first := codeUnit(text)
	switch {
	case !utf16.IsSurrogate(first):
		return len(`\n`), nil
	case utf16.DecodeRune(first, codeUnit(text[escapeLength:])) != unicode.ReplacementChar:
		return 2 * escapeLength, nil
	}
	return 0, fmt.Errorf("%s is half of a surrogate pair, and no character: was a string cut in the middle of one?", text[:escapeLength])
}

// codeUnit returns 0 unless text starts with an escape such as \u00fc.
func codeUnit(text []byte) rune {
	if len(text) < escapeLength || !bytes.HasPrefix(text, []byte(`\u`)) {
		return 0
	}
	unit, _ := strconv.ParseUint(string(text[2:escapeLength]), 16, 16)
	return rune(unit)
}
