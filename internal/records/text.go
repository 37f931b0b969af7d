package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// notWestern matches what Windows-1252 makes of other encodings: bytes that it
// lacks, and whole words without a plain letter.
var notWestern = regexp.MustCompile(`[\x{80}-\x{9f}\x{fffd}]|[^\x00-\x7f]{4}`)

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

// decode returns the input without a byte-order mark, and as UTF-8 if the mark
// or the caller names its encoding.
func decode(r io.Reader, encoding string) (*bufio.Reader, error) {
	text := bufio.NewReaderSize(&sticky{r: r}, maxHead)
	head, _ := text.Peek(len(byteOrderMark))
	switch {
	case string(head) == byteOrderMark:
		_, _ = text.Discard(len(byteOrderMark))
	case encoding != "", bytes.HasPrefix(head, []byte("\xff\xfe")), bytes.HasPrefix(head, []byte("\xfe\xff")):
		var unmarked transform.Transformer = transform.Nop
		if named, err := htmlindex.Get(encoding); err == nil && named != unicode.UTF8 {
			unmarked = named.NewDecoder()
		}
		text = bufio.NewReaderSize(&sticky{r: transform.NewReader(text, unicode.BOMOverride(unmarked))}, maxHead)
		head, _ = text.Peek(1)
	}
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")), string(head) == "PK\x03":
		return nil, errors.New("the input is not UTF-8 text: unpack it, or save it as CSV or JSON")
	case bytes.IndexByte(head, 0) >= 0:
		return nil, errors.New("the input is not UTF-8 text: if it is UTF-16, give --encoding utf-16le or utf-16be")
	}
	return text, nil
}

// A mender reads as Windows-1252 what is not UTF-8. A stream shows which it is
// only at its first accent, so that cannot be settled at the start.
type mender struct {
	Options
	sawUTF8, told bool
}

func (m *mender) mend(line int, text string) (string, error) {
	if utf8.ValidString(text) {
		m.sawUTF8 = m.sawUTF8 || utf8.RuneCountInString(text) < len(text)
		return text, nil
	}
	mended := asWestern(text)
	if m.Note == nil || m.Encoding != "" || m.sawUTF8 && !m.told || notWestern.MatchString(mended) {
		return "", fmt.Errorf("%.40q is not UTF-8 text: save the file as UTF-8, or name its encoding, as in --encoding windows-1250", text)
	}
	if !m.told {
		m.told = true
		accent := strings.IndexFunc(mended, func(r rune) bool { return r >= utf8.RuneSelf })
		m.Note(fmt.Sprintf("line %d is not UTF-8, so the input is read as Windows-1252; if %.40q is wrong, give --encoding",
			line, mended[max(0, accent-20):]))
	}
	return mended, nil
}

func asWestern(text string) string {
	if !utf8.ValidString(text) {
		text, _ = charmap.Windows1252.NewDecoder().String(text) // Every byte decodes to something.
	}
	return text
}

// returnsAsNewlines reads text whose lines end in a carriage return alone.
type returnsAsNewlines struct{ r io.Reader }

func (c returnsAsNewlines) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	for i, b := range p[:n] {
		if b == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}
