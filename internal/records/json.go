package records

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

const (
	// recordSeparator starts each record of an RFC 7464 sequence.
	recordSeparator = '\x1e'
	// maxOpenAtLineEnd bounds how often a run of cut-off lines is scanned.
	maxOpenAtLineEnd = 64
	readSize         = 32 << 10
)

var (
	errNotObject = errors.New("an event is a JSON object, in braces")
	errUnclosed  = errors.New("the JSON object is cut off: a quote or bracket is not closed")
	errTrailing  = errors.New("text follows the JSON object's closing brace")
)

// jsonSource reads objects that follow one another or stand in arrays. It finds
// their ends itself, because a json.Decoder has no size limit and cannot go on
// after a bad record.
type jsonSource struct {
	r io.Reader
	// ahead is read but not consumed. It starts on this line and column.
	ahead        []byte
	line, column int
	err          error
	// arrayLine is where the open array began, or 0.
	arrayLine int
}

func newJSONSource(r io.Reader) *jsonSource { return &jsonSource{r: r, line: 1} }

// peek returns the byte i places ahead, if the input has one.
func (s *jsonSource) peek(i int) (byte, bool) {
	for i >= len(s.ahead) {
		if s.err != nil {
			return 0, false
		}
		if len(s.ahead) == cap(s.ahead) {
			s.ahead = slices.Grow(s.ahead, readSize)
		}
		var n int
		n, s.err = s.r.Read(s.ahead[len(s.ahead):cap(s.ahead)])
		s.ahead = s.ahead[:len(s.ahead)+n]
	}
	return s.ahead[i], true
}

// peekPast returns the first byte from i on that is not in set, or a newline if
// the input ends first. It looks no further than a record can reach.
func (s *jsonSource) peekPast(i int, set string) byte {
	for end := i + maxRecord; ; i++ {
		c, ok := s.peek(i)
		if !ok {
			return '\n'
		}
		if strings.IndexByte(set, c) < 0 || i == end {
			return c
		}
	}
}

func (s *jsonSource) take(n int) []byte {
	taken := s.ahead[:n]
	s.ahead = s.ahead[n:]
	s.line += bytes.Count(taken, []byte("\n"))
	if i := bytes.LastIndexByte(taken, '\n'); i >= 0 {
		s.column = n - i - 1
	} else {
		s.column += n
	}
	return taken
}

// skip consumes the bytes in set, and returns the one after them.
func (s *jsonSource) skip(set string) (byte, bool) {
	for {
		c, ok := s.peek(0)
		if !ok || strings.IndexByte(set, c) < 0 {
			return c, ok
		}
		s.take(1)
	}
}

func (s *jsonSource) skipLine() {
	for _, ok := s.peek(0); ok; _, ok = s.peek(0) {
		if end := bytes.IndexByte(s.ahead, '\n'); end >= 0 {
			s.take(end)
			return
		}
		s.take(len(s.ahead))
	}
}

func (s *jsonSource) next() (Record, error) {
	for {
		// Files that were joined end to end each bring their byte-order mark.
		c, ok := s.skip(" \t\r\n," + string(recordSeparator) + byteOrderMark)
		switch inArray := s.arrayLine > 0; {
		case !ok && inArray && errors.Is(s.err, io.EOF):
			return Record{}, fmt.Errorf("line %d: the input ends inside the array that starts on line %d", s.line, s.arrayLine)
		case !ok:
			return Record{}, s.err
		case inArray && c == ']':
			s.arrayLine = 0
		case inArray:
			return s.element()
		case c == '[' && s.opensArray():
			s.arrayLine = s.line
		case c == '{':
			return s.object()
		default:
			defer s.skipLine()
			return Record{}, &Error{Line: s.line, Err: errNotObject}
		}
		s.take(1)
	}
}

// opensArray tells an array of events from a stray line such as "[INFO] done".
func (s *jsonSource) opensArray() bool {
	c := s.peekPast(1, " \t\r\n")
	return c == '{' || c == ']' || c == 'n' || c == '\n' || s.peekPast(1, " \t\r") == '\n'
}

// object reads a record outside any array. If it is broken, the next line that
// can start a record does.
func (s *jsonSource) object() (Record, error) {
	line, column := s.line, s.column
	size, err := s.measure()
	if err == nil {
		if c := s.peekPast(size, " \t\r,"); c == '\n' || c == '{' {
			return recordOf(line, s.take(size))
		}
		s.take(size)
		s.skipLine()
		return Record{}, &Error{Line: line, Err: errTrailing}
	}
	last := line
	for s.skipLine(); ; s.skipLine() {
		if c, ok := s.skip(" \t\r\n"); !ok || c == '{' && s.column <= column {
			break
		}
		last = s.line
	}
	return Record{}, &Error{Line: line, Err: through(line, last, err)}
}

// measure returns the size of the object ahead.
func (s *jsonSource) measure() (int, error) {
	var b brackets
	for i := 0; i < maxRecord; i++ {
		i += b.plain(s.ahead[i:min(len(s.ahead), maxRecord-1)])
		c, ok := s.peek(i)
		if !ok || !b.step(c) {
			return 0, errUnclosed
		}
		if b.closed() {
			return i + 1, nil
		}
	}
	return 0, errTooLarge
}

// element reads a record inside an array. Only brackets tell where the next one
// starts, so reading ends if they do not pair up.
func (s *jsonSource) element() (Record, error) {
	line := s.line
	var b brackets
	var tooLarge bool
	size := 0
	for {
		size += b.plain(s.ahead[size:min(len(s.ahead), maxRecord)])
		c, ok := s.peek(size)
		if b.closed() && size > 0 && (!ok || c == ',' || c == ']' || b.previous == '}') {
			break
		}
		if !ok && !errors.Is(s.err, io.EOF) {
			return Record{}, s.err
		}
		if !ok || !b.step(c) {
			return Record{}, fmt.Errorf("line %d: %w, so the rest of the array cannot be read", line, errUnclosed)
		}
		if size++; size > maxRecord {
			s.take(maxRecord)
			size, tooLarge = 1, true
		}
	}
	text := s.take(size)
	switch c := s.peekPast(0, " \t\r\n"); {
	case c != ',' && c != ']' && c != '\n':
		return Record{}, fmt.Errorf("line %d: expected a comma after this record, so the rest of the array cannot be read", line)
	case tooLarge:
		return Record{}, &Error{Line: line, Err: errTooLarge}
	}
	return recordOf(line, text)
}

// notFinite matches what Python's json module writes for such numbers.
var notFinite = regexp.MustCompile(`[:,\[]\s*(NaN|-?Infinity)\s*[,\]}]`)

func recordOf(line int, text []byte) (Record, error) {
	if text[0] != '{' {
		return Record{}, &Error{Line: line, Err: errNotObject}
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		if notFinite.Match(text) {
			err = fmt.Errorf("%w; write null in place of NaN and Infinity", err)
		}
		return Record{}, &Error{Line: line, Err: fmt.Errorf("the record is not JSON: %w", err)}
	}
	if bytes.ContainsAny(text, "\r\n") {
		return Record{Line: line, JSON: compact.Bytes()}, nil
	}
	return Record{Line: line, JSON: bytes.Clone(text)}, nil
}

// through says which further lines a bad record took with it.
func through(first, last int, err error) error {
	if last <= first {
		return err
	}
	return fmt.Errorf("%w; lines %d to %d are left out", err, first, last)
}

// brackets follows the nesting of JSON text.
type brackets struct {
	open              []byte
	inString, escaped bool
	// previous is the last byte that was neither blank nor inside a string.
	previous byte
}

func (b *brackets) closed() bool { return len(b.open) == 0 && !b.inString }

// plain counts bytes at the start of text that need no step, being inside a
// string. Large records are mostly that.
func (b *brackets) plain(text []byte) int {
	if !b.inString || b.escaped {
		return 0
	}
	// A short view keeps a string with many escapes from being searched many times.
	text = text[:min(len(text), 512)]
	for _, special := range []byte{'"', '\\', '\n'} {
		if i := bytes.IndexByte(text, special); i >= 0 {
			text = text[:i]
		}
	}
	return len(text)
}

// step reports whether c can continue the text. It notices at once that a line
// was cut off and the next record has begun, so that a live stream moves on.
func (b *brackets) step(c byte) bool {
	if b.inString {
		b.inString = b.escaped || c != '"'
		b.escaped = !b.escaped && c == '\\'
		return c != '\n'
	}
	depth := len(b.open)
	switch c {
	case ' ', '\t', '\r':
		return true
	case '\n':
		return depth <= maxOpenAtLineEnd
	case '"':
		b.inString = true
	case '{', '[':
		wantsValue := depth == 0 || b.previous == ':' || b.previous == '[' || b.previous == ',' && b.open[depth-1] == '['
		if !wantsValue || depth == maxRecord {
			return false
		}
		b.open = append(b.open, c)
	case '}', ']':
		if depth == 0 {
			return false
		}
		b.open = b.open[:depth-1]
	}
	b.previous = c
	return true
}
