package schema

import (
	"bytes"
	"fmt"
)

// maxNesting is how many objects and arrays of an event may lie inside one another.
// Common parsers, such as jq's and serde's, stop at about 128, and an event must
// still be readable inside an envelope or a list.
const maxNesting = 120

var errTooDeep = fmt.Errorf("the event is nested deeper than the limit of %d levels: flatten it, or send that part as a string", maxNesting)

// CheckDepth refuses JSON that is nested too deep to be published. Reading an
// event does not check this, since stored events may be deeper.
func CheckDepth(text []byte) error {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= maxNesting {
		return nil
	}
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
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
