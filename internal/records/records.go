// Package records reads events from JSON Lines, JSON arrays and CSV, as they
// come and in bounded memory.
package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	// maxRecord is the size of the largest event.
	maxRecord = 16 << 20
	// maxHead is how much of the input may be looked at to tell its format.
	maxHead = 64 << 10
	// maxStrayLines is how many bad lines may precede the first JSON record.
	maxStrayLines = 3

	byteOrderMark = "\uFEFF"
)

var errTooLarge = fmt.Errorf("the record is larger than the limit of 16 MiB (%d bytes)", maxRecord)

// A Record is one event.
type Record struct {
	// Line is where the record starts, counting from 1.
	Line int
	// JSON is an object on one line. The caller may keep it.
	JSON []byte
	// Values are its attributes. ReadJSON leaves them out.
	Values schema.Values
}

// An Error is a bad record. Reading goes on after it.
type Error struct {
	Line int
	// Field is empty if the record as a whole is at fault.
	Field string
	Err   error
}

func (e *Error) Error() string {
	if e.Field == "" {
		return fmt.Sprintf("line %d: %v", e.Line, e.Err)
	}
	return fmt.Sprintf("line %d: field %q: %v", e.Line, e.Field, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// A source yields records, and io.EOF after the last.
type source interface{ next() (Record, error) }

// Read yields the events of type t in r, whose format it tells from the
// content. Any error but an *Error is the last thing yielded.
func Read(r io.Reader, t *schema.Type) iter.Seq2[Record, error] {
	return each(r, func(text *bufio.Reader) (source, error) {
		if isJSON(text, t) {
			return checked{newJSONSource(text), t}, nil
		}
		rows, err := newCSVSource(text, t)
		return checked{rows, t}, err
	})
}

// ReadJSON is Read for JSON alone, and checks only the syntax.
func ReadJSON(r io.Reader) iter.Seq2[Record, error] {
	return each(r, func(text *bufio.Reader) (source, error) { return newJSONSource(text), nil })
}

func each(r io.Reader, open func(*bufio.Reader) (source, error)) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		var src source
		text, err := decode(r)
		if err == nil {
			src, err = open(text)
		}
		for err == nil {
			var record Record
			record, err = src.next()
			if _, bad := errors.AsType[*Error](err); err == nil || bad {
				if !yield(record, err) {
					return
				}
				err = nil
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(Record{}, err)
		}
	}
}

// checked holds a source's records against their type.
type checked struct {
	source
	typ *schema.Type
}

func (c checked) next() (Record, error) {
	record, err := c.source.next()
	if err != nil {
		return Record{}, err
	}
	record.Values, err = c.typ.ReadEvent(record.JSON)
	if bad, ok := errors.AsType[*schema.FieldError](err); ok {
		return Record{}, &Error{Line: record.Line, Field: bad.Field, Err: bad.Err}
	}
	if err != nil {
		return Record{}, &Error{Line: record.Line, Err: err}
	}
	return record, nil
}

// sticky repeats a reader's first error. A bufio.Reader reports an error once,
// and looking ahead would use that up.
type sticky struct {
	r   io.Reader
	err error
}

func (s *sticky) Read(p []byte) (n int, err error) {
	if s.err == nil {
		n, s.err = s.r.Read(p)
	}
	return n, s.err
}

// decode returns the input as UTF-8 without a byte-order mark.
func decode(r io.Reader) (*bufio.Reader, error) {
	text := bufio.NewReaderSize(&sticky{r: r}, maxHead)
	head, _ := text.Peek(len(byteOrderMark))
	switch {
	case string(head) == byteOrderMark:
		_, _ = text.Discard(len(byteOrderMark))
	case bytes.HasPrefix(head, []byte("\xff\xfe")), bytes.HasPrefix(head, []byte("\xfe\xff")):
		utf16 := unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM).NewDecoder()
		text = bufio.NewReaderSize(&sticky{r: utf16.Reader(text)}, maxHead)
		head, _ = text.Peek(1)
	}
	if bytes.IndexByte(head, 0) >= 0 || bytes.HasPrefix(head, []byte("\x1f\x8b")) || string(head) == "PK\x03" {
		return nil, errors.New("the input is not UTF-8 text: unpack it, or save it as UTF-8 CSV or JSON")
	}
	return text, nil
}

// peekLines yields the first lines that are not blank, without consuming them
// or waiting for more input than each needs. It ends a line early after a byte
// that starts JSON, since an array need not have a line end at all.
func peekLines(text *bufio.Reader) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for start, end := 0, 1; ; end++ {
			head, err := text.Peek(end)
			if err == nil && end == start+1 && bytes.ContainsAny(head[start:], " \t\r\n") {
				start = end
				continue
			}
			line := head[start:]
			if err == nil && head[end-1] != '\n' && !startsJSON(line) {
				continue
			}
			if len(line) > 0 && !yield(bytes.TrimRight(line, "\r\n")) || err != nil {
				return
			}
			start = end
		}
	}
}

func startsJSON(line []byte) bool {
	return len(line) > 0 && (line[0] == '{' || line[0] == '[' || line[0] == recordSeparator)
}

func isJSON(text *bufio.Reader, t *schema.Type) bool {
	stray := 0
	for line := range peekLines(text) {
		switch {
		case startsJSON(line):
			return true
		case stray == 0 && (len(t.Attributes) == 0 || delimiterOf(line, t) != 0), stray == maxStrayLines:
			return false
		}
		stray++
	}
	return false
}
