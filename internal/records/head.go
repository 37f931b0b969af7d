package records

import (
	"iter"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	// maxStrayLines is how many bad lines may precede the first JSON record.
	maxStrayLines = 3
	// shapeLines is how many lines show the shape of a table.
	shapeLines = 200
)

// A headLine is a line near the start, with any that its quotes take in.
type headLine struct {
	text string
	// bare is the text without what is between quotes.
	bare           string
	number, offset int
}

func (l headLine) cells(delimiter rune) []string {
	rows := rowReader{in: strings.NewReader(l.text), delimiter: []byte(string(delimiter)), padded: true}
	cells, _ := rows.next() // A fault is reported when the line is read as a row.
	return cells
}

// A lineBuilder gathers a headLine. It follows quotes as a rowReader does, but
// for any of several delimiters, since the right one is not yet known.
type lineBuilder struct {
	delimiters string
	text, bare []byte
	// marks counts the bytes that are not blank.
	marks int
	// inCell says that a quote would be plain text, and open nothing.
	inQuotes, inCell bool
}

func (b *lineBuilder) add(c byte) {
	b.text = append(b.text, c)
	if c != ' ' && c != '\t' {
		b.marks++
	}
	switch {
	case c == '"' && !b.inCell:
		b.inQuotes = !b.inQuotes
	case b.inQuotes:
		return
	case strings.IndexByte(b.delimiters, c) >= 0:
		b.inCell = false
	case c != ' ':
		b.inCell = true
	}
	b.bare = append(b.bare, c)
}

// peekLines yields the first lines that are not blank, without consuming them.
// Once *wait is false it keeps to the lines of a stream that have already come.
// If cut is not nil and accepts the start of a line, that start is the last line.
func (o Options) peekLines(in *textReader, wait *bool, cut func(start string) bool) iter.Seq[headLine] {
	return func(yield func(headLine) bool) {
		empty := lineBuilder{delimiters: string(o.delimiters())}
		b, line, number := empty, headLine{number: 1}, 1
		for i := 0; *wait || o.Whole || i < in.Buffered(); i++ {
			head, err := in.Peek(i + 1)
			last := err != nil
			if !last {
				c := head[i]
				if c == '\r' || c == '\n' && (i == 0 || head[i-1] != '\r') {
					number++
				}
				if b.inQuotes || c != '\r' && c != '\n' {
					marks := b.marks
					b.add(c)
					last = cut != nil && marks < 2 && b.marks > marks && cut(string(b.text))
					if !last {
						continue
					}
				}
			}
			line.text, line.bare = string(b.text), string(b.bare)
			if b.marks > 0 && !yield(line) || last {
				return
			}
			b, line = empty, headLine{number: number, offset: i + 1}
		}
	}
}

// head returns the first lines. It waits for the first one below a given line
// number, and adds others as far as they have come.
func (o Options) head(in *textReader, below int) []headLine {
	var lines []headLine
	wait, count := true, 0
	for line := range o.peekLines(in, &wait, nil) {
		lines = append(lines, line)
		if line.number > below {
			wait, count = false, count+1
		}
		if count == shapeLines {
			break
		}
	}
	return lines
}

// startsJSON tells JSON from a title such as "[draft]" and from a cell such as
// "{0A1B}". It needs only the first two bytes that are not blank.
func startsJSON(line string) bool {
	line = strings.TrimLeft(line, " \t")
	if line == "" {
		return false
	}
	second := strings.TrimLeft(line[1:], " \t")
	switch line[0] {
	case '[':
		return second != "" && strings.IndexByte("{[]n", second[0]) >= 0
	case '{':
		return second != "" && strings.IndexByte(`"}`, second[0]) >= 0
	}
	return line[0] == recordSeparator
}

// isJSON reports whether JSON starts before a CSV header does. t may be nil.
func (o Options) isJSON(in *textReader, t *schema.Type) bool {
	if o.saysCSV() {
		return false
	}
	stray := 0
	// Lines are cut where JSON starts, since JSON need not have a line end at all.
	for line := range o.peekLines(in, new(true), startsJSON) {
		// A first line such as {mag: 5} is meant as JSON, and is best refused as that.
		loose := stray == 0 && strings.HasPrefix(strings.TrimSpace(line.text), "{") && strings.Contains(line.text, ":")
		if loose || line.opensJSON() {
			return true
		}
		if _, named := o.asHeader(line, t); named > 0 || stray == maxStrayLines || t != nil && onlyUnnamed(t) {
			return false
		}
		stray++
	}
	return false
}

func (l headLine) opensJSON() bool {
	return startsJSON(l.text) || slices.Contains([]string{"[", "{"}, strings.TrimSpace(l.text))
}
