package records

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	// maxStrayLines is how many bad lines may precede the first JSON record.
	maxStrayLines = 3
	// maxTitleLines is how far down a header is looked for.
	maxTitleLines = 50
	// shapeLines is how many lines show the shape of a table without a schema.
	shapeLines = 200
	// delimiters has the one that is most often mere punctuation last.
	delimiters = "\t;|,"
)

// A headLine is a line near the start, with any that its quotes take in.
type headLine struct {
	text           string
	number, offset int
	// oldMac says that it ends in a carriage return alone.
	oldMac bool
}

// A layout is where a table starts, and how its cells are separated.
type layout struct {
	header    headLine
	delimiter rune
}

// peekLines yields the first lines that are not blank, without consuming them.
// Once *wait is false it keeps to the input that has already come. With cut it
// ends where JSON starts, since an array need not have a line end at all.
func peekLines(text *bufio.Reader, wait *bool, cut bool) iter.Seq[headLine] {
	at := func(i int) (byte, bool) {
		if i >= text.Buffered() && !*wait {
			return 0, false
		}
		head, err := text.Peek(i + 1)
		if err != nil {
			return 0, false
		}
		return head[i], true
	}
	return func(yield func(headLine) bool) {
		line, number := headLine{number: 1}, 1
		var held []byte
		quoted, marks := false, 0
		for i := 0; ; i++ {
			c, ok := at(i)
			ends := c == '\n'
			if c == '\r' {
				next, _ := at(i + 1)
				ends, line.oldMac = next != '\n', next != '\n' && !quoted
			}
			if ends {
				number++
			}
			if !ok || ends && !quoted {
				if line.text = strings.TrimSuffix(string(held), "\r"); marks > 0 && !yield(line) || !ok {
					return
				}
				line, held, marks = headLine{number: number, offset: i + 1}, nil, 0
				continue
			}
			if c == '"' {
				quoted = !quoted && (len(held) == 0 || strings.IndexByte(delimiters+` "`, held[len(held)-1]) >= 0)
			}
			held = append(held, c)
			if c != ' ' && c != '\t' && c != '\r' {
				marks++
				if cut && marks <= 2 && startsJSON(string(held)) {
					yield(headLine{text: string(held)})
					return
				}
			}
		}
	}
}

// startsJSON tells JSON from a title or a heading such as "[draft]".
func startsJSON(line string) bool {
	line = strings.TrimLeft(line, " \t\r")
	if rest, ok := strings.CutPrefix(line, "["); ok {
		rest = strings.TrimLeft(rest, " \t\r")
		return rest != "" && strings.IndexByte("{[]n", rest[0]) >= 0
	}
	return line != "" && (line[0] == '{' || line[0] == recordSeparator)
}

// isJSON reports whether JSON starts before a CSV header does. t may be nil.
func (o Options) isJSON(text *bufio.Reader, t *schema.Type) bool {
	if o.HeaderLine > 0 || o.Delimiter != "" {
		return false
	}
	stray := 0
	for line := range peekLines(text, new(true), true) {
		if startsJSON(line.text) || strings.TrimSpace(line.text) == "[" {
			return true
		}
		if _, named := o.asHeader(line, t); named > 0 || stray == maxStrayLines || t != nil && len(t.Attributes) == 0 {
			return false
		}
		stray++
	}
	return false
}

func (l headLine) cells(delimiter rune) []string {
	r := csv.NewReader(strings.NewReader(asWestern(l.text)))
	r.Comma, r.LazyQuotes, r.TrimLeadingSpace = delimiter, true, delimiter != '\t'
	cells, _ := r.Read() // A line that is no CSV has no cells.
	return cells
}

// asHeader returns the reading of a line under which it names the most of a
// type's fields, or else has the most cells, and how many it names.
func (o Options) asHeader(line headLine, t *schema.Type) (best layout, named int) {
	width := -1
	for _, delimiter := range o.delimiters() {
		cells, count := line.cells(delimiter), 0
		if t != nil {
			headings := map[string]bool{}
			for _, cell := range cells {
				headings[skeleton(cell)] = true
			}
			for _, a := range t.Attributes {
				if headings[skeleton(a.Field)] {
					count++
				}
			}
		}
		if cmp.Or(count-named, len(cells)-width) >= 0 {
			best, named, width = layout{line, delimiter}, count, len(cells)
		}
	}
	return best, named
}

// skeleton is a heading without its case, spacing and punctuation.
func skeleton(name string) string {
	return cmp.Or(strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(`_-"'#`, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKC.String(name)), name)
}

// findLayout returns the zero layout if the input is blank. t may be nil.
func (o Options) findLayout(text *bufio.Reader, t *schema.Type) (layout, error) {
	if t == nil && o.HeaderLine == 0 {
		return o.layoutByShape(text)
	}
	var best layout
	most, seen, wait := 0, 0, true
	for line := range peekLines(text, &wait, false) {
		found, named := o.asHeader(line, t)
		if o.HeaderLine > 0 && line.number < o.HeaderLine {
			continue
		}
		if o.HeaderLine > 0 || len(t.Attributes) == 0 {
			return found, nil
		}
		// A title may name a field too, so a better line that is at hand wins.
		if named > most {
			best, most, wait = found, named, false
		}
		if seen++; most == len(t.Attributes) || seen > maxTitleLines {
			break
		}
	}
	switch {
	case o.HeaderLine > 0:
		return best, fmt.Errorf("--header-line: there is no line %d in the first 64 KiB", o.HeaderLine)
	case most == 0 && seen > 0:
		return o.layoutByUnnamed(text, t)
	case o.Whole && most == 1:
		// A title may be that one field's name, and then only the shape tells them apart.
		if shaped, err := o.layoutByShape(text); err == nil && shaped.header.number > best.header.number {
			if found, named := o.asHeader(shaped.header, t); named == most {
				return found, nil
			}
		}
	}
	return best, nil
}

// layoutByUnnamed serves a type whose only fields in a table have no heading.
// Any padded title would name those, so the table's shape picks the header.
func (o Options) layoutByUnnamed(text *bufio.Reader, t *schema.Type) (layout, error) {
	if !slices.ContainsFunc(t.Attributes, func(a *schema.Attribute) bool { return strings.HasPrefix(a.Field, unnamedPrefix) }) {
		return layout{}, errNoHeader(1, t) // without waiting for more of a pipe
	}
	if found, err := o.layoutByShape(text); err == nil {
		for i, heading := range found.header.cells(found.delimiter) {
			if slices.ContainsFunc(t.Attributes, func(a *schema.Attribute) bool { return a.Field == columnName(i, heading) }) {
				return found, nil
			}
		}
	}
	return layout{}, errNoHeader(1, t)
}

func errNoHeader(line int, t *schema.Type) error {
	var fields []string
	for _, a := range t.Attributes {
		fields = append(fields, a.Field)
	}
	return fmt.Errorf("line %d: expected JSON, or a CSV header that names a field of %s (%s)", line, t.Name, strings.Join(fields, ", "))
}

// layoutByShape takes the delimiter that gives the most lines the same width.
func (o Options) layoutByShape(text *bufio.Reader) (layout, error) {
	var lines []headLine
	for line := range peekLines(text, new(true), false) {
		if lines = append(lines, line); len(lines) == shapeLines {
			break
		}
	}
	if len(lines) == 0 {
		return layout{}, nil
	}
	choices := o.delimiters()
	// Unless most lines have a delimiter, there is one column.
	delimiter, width, most := choices[len(choices)-1], 1, 0
	for _, choice := range choices {
		counts, split := map[int]int{}, 0
		for _, line := range lines {
			if n := len(line.cells(choice)); n > 1 {
				counts[n]++
				split++
			}
		}
		for n, count := range counts {
			if 3*split >= len(lines) && (count > most || count == most && choice == delimiter && n > width) {
				delimiter, width, most = choice, n, count
			}
		}
	}
	rows := make([][]string, len(lines))
	for i, line := range lines {
		rows[i] = line.cells(delimiter)
	}
	header := headerAmong(rows, width)
	if header < 0 {
		return layout{}, fmt.Errorf("line %d: expected JSON, or a CSV header with a name for each column: add one, "+
			"or give --header-line or --delimiter", lines[0].number)
	}
	return layout{lines[header], delimiter}, nil
}

// headerAmong returns the index of the header in a table of some width, or -1.
// Spreadsheets pad a title to that width, so it goes by the cells that are filled.
func headerAmong(rows [][]string, width int) int {
	filled, words, full := make([]int, len(rows)), make([]int, len(rows)), 0
	for i, row := range rows {
		for _, cell := range row {
			if cell = strings.TrimSpace(cell); cell != "" {
				filled[i]++
				if strings.ContainsFunc(cell, unicode.IsLetter) && !plainNumber.MatchString(cell) {
					words[i]++
				}
			}
		}
		if len(row) == width {
			full = max(full, filled[i])
		}
	}
	// A full row of words, above one with figures, leaves little doubt.
	firstFull := slices.IndexFunc(filled, func(n int) bool { return n == full })
	if i := firstFull; i >= 0 && i+1 < len(rows) && words[i] == full && words[i+1] < filled[i+1] {
		return i
	}
	for i, row := range rows[:firstFull+1] {
		if (len(row) == width || i == firstFull) && 2*words[i] >= full && 2*filled[i] > full {
			return i
		}
	}
	return -1
}
