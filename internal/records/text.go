package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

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

// A textReader is the text of a file or stream, without its byte-order mark.
type textReader struct {
	*bufio.Reader
	source *sticky
	// converted says that the text has been through a decoder, which puts U+FFFD in
	// place of any bytes that its encoding does not allow.
	converted bool
}

// decode reads r in the encoding that its byte-order mark names, or else in the
// one that the caller names, or else as UTF-8.
func decode(r io.Reader, encoding string) (*textReader, error) {
	in := &textReader{source: &sticky{r: r}}
	in.Reader = bufio.NewReaderSize(in.source, maxHead)
	// No record is shorter than two bytes, so waiting for them holds none up.
	start, _ := in.Peek(2)
	var decoder transform.Transformer = transform.Nop
	if named, err := htmlindex.Get(encoding); err == nil && named != unicode.UTF8 {
		decoder, in.converted = named.NewDecoder(), true
	}
	// BOMOverride waits for three bytes, so it is kept away from inputs such as {}.
	switch string(start) {
	case "\xff\xfe", "\xfe\xff":
		decoder, in.converted = unicode.BOMOverride(decoder), true
	case byteOrderMark[:2]:
		start, _ = in.Peek(len(byteOrderMark))
		if string(start) == byteOrderMark {
			_, _ = in.Discard(len(start)) // The bytes are in the buffer.
			in.converted = false
		}
	}
	if in.converted {
		in.Reader = bufio.NewReaderSize(&sticky{r: transform.NewReader(in.Reader, decoder)}, maxHead)
	}
	return in, in.checkStart()
}

// checkStart refuses an archive, or UTF-16 without its mark, in one message
// rather than in one for each line.
func (in *textReader) checkStart() error {
	start, _ := in.Peek(2)
	switch {
	case string(start) == "\x1f\x8b", bytes.HasPrefix(in.atHand(), []byte("PK\x03")):
		return errors.New("the input is not UTF-8 text: unpack it, or save it as CSV or JSON")
	case bytes.IndexByte(start, 0) >= 0:
		return errors.New("the input is not UTF-8 text: if it is UTF-16, give --encoding utf-16le or utf-16be")
	}
	return nil
}

// atHand returns what has come and is not yet consumed. It is valid until the next read.
func (in *textReader) atHand() []byte {
	text, _ := in.Peek(in.Buffered())
	return text
}

// check returns an error if a part of the input was not in the input's encoding.
func (in *textReader) check(text []byte) error {
	if !in.converted && utf8.Valid(text) {
		return nil
	}
	// This finds invalid UTF-8 as well as U+FFFD itself.
	bad := bytes.IndexRune(text, utf8.RuneError)
	if bad < 0 {
		return nil
	}
	around := string(text[max(0, bad-20):min(len(text), bad+20)])
	if in.converted {
		return fmt.Errorf("%q has bytes that are not text in the input's encoding: check --encoding, or save the file as UTF-8",
			around)
	}
	return fmt.Errorf("%q is not UTF-8 text: save the file as UTF-8, or name its encoding, as in --encoding windows-1252", around)
}
