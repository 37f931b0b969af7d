package records

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

const (
	// maxTitleLines is how far down a header is looked for.
	maxTitleLines = 50
	// delimiters has the one that is most often mere punctuation last.
	delimiters = "\t;|,"
)

var errNoSuchLine = errors.New("--header-line: there is no such line in the first 64 KiB")

// A layout is where a table starts, and how its cells are separated.
type layout struct {
	// first is the header or, in a table without one, the first row.
	first     headLine
	delimiter rune
	// width is the number of columns of a table without a header.
	width int
}

// findLayout returns the zero layout if the input is blank. t may be nil.
func (o Options) findLayout(in *textReader, t *schema.Type) (layout, error) {
	switch {
	case o.Records != "" && o.Records != TopLevel && len(o.head(in, 0)) > 0:
		return layout{}, errors.New("--records is for JSON, but the input does not start with a JSON object or array")
	case o.NoHeader:
		return o.layoutWithoutHeader(in)
	case o.HeaderLine > 0:
		return o.layoutAtLine(in, t)
	case t == nil || len(t.Attributes) == 0:
		l, err := o.layoutByShape(in)
		if err != nil || l.delimiter == 0 {
			return l, err
		}
		return l, o.vicinityOf(in, l).checkByShape(o)
	}
	return o.layoutByFields(in, t)
}

func (o Options) layoutAtLine(in *textReader, t *schema.Type) (layout, error) {
	lines := slices.DeleteFunc(o.head(in, o.HeaderLine), func(line headLine) bool { return line.number < o.HeaderLine })
	if len(lines) == 0 {
		return layout{}, errNoSuchLine
	}
	l, named := o.asHeader(lines[0], t)
	if named == 0 {
		l.delimiter, _ = o.shapeOf(lines)
	}
	return l, nil
}

// layoutByFields takes the line that names the most of a type's fields.
func (o Options) layoutByFields(in *textReader, t *schema.Type) (layout, error) {
	var best layout
	most, seen, wait := 0, 0, true
	for line := range o.peekLines(in, &wait, nil) {
		// A title may name a field too, so a better line that is at hand wins.
		if found, named := o.asHeader(line, t); named > most {
			best, most, wait = found, named, false
		}
		seen++
		// No line will name a column that has no heading, so none is waited for.
		wait = wait && !onlyUnnamed(t)
		if most == len(t.Attributes) || seen > maxTitleLines {
			break
		}
	}
	switch {
	case seen == 0:
		return layout{}, nil
	case most == 0:
		return o.layoutByUnnamed(in, t)
	case o.Whole && most == 1:
		// A title may be that one field's name, and then only the shape tells them apart.
		if shaped, err := o.layoutByShape(in); err == nil && shaped.first.number > best.first.number {
			if found, named := o.asHeader(shaped.first, t); named == most {
				best = found
			}
		}
	}
	// A row of data may have one field's name by chance, but hardly two.
	v := o.vicinityOf(in, best)
	return best, v.check(func(column int) bool {
		return most > 1 || len(t.Attributes) == 1 || t.ByField(strings.TrimSpace(v.headings[column])) != nil
	})
}

func isUnnamed(a *schema.Attribute) bool { return strings.HasPrefix(a.Field, unnamedPrefix) }

func onlyUnnamed(t *schema.Type) bool {
	return !slices.ContainsFunc(t.Attributes, func(a *schema.Attribute) bool { return !isUnnamed(a) })
}

// layoutByUnnamed serves a type whose only fields in a table have no heading.
// Any padded title would name those, so the table's shape picks the header.
func (o Options) layoutByUnnamed(in *textReader, t *schema.Type) (layout, error) {
	if !slices.ContainsFunc(t.Attributes, isUnnamed) {
		return layout{}, errNoHeader(1, t) // without waiting for more of a pipe
	}
	l, err := o.layoutByShape(in)
	if err != nil {
		return layout{}, errNoHeader(1, t)
	}
	for i, heading := range l.first.cells(l.delimiter) {
		// Where the schema expects no heading, a filled cell shows that this is a row of data.
		if strings.TrimSpace(heading) != "" && t.ByField(columnName(i, "")) != nil {
			return layout{}, errNoHeader(l.first.number, t)
		}
	}
	return l, o.vicinityOf(in, l).checkByShape(o)
}

func errNoHeader(line int, t *schema.Type) error {
	return fmt.Errorf("line %d: expected JSON, or a CSV header that names a field of %s (%s); "+
		"for a table that has no header, give --no-header", line, t.Name, fieldList(t))
}

func fieldList(t *schema.Type) string {
	var fields []string
	for _, a := range t.Attributes {
		fields = append(fields, a.Field)
	}
	return strings.Join(fields, ", ")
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
			best, named, width = layout{first: line, delimiter: delimiter}, count, len(cells)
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

// shapeOf returns the delimiter that gives the most lines the same width, and that width.
func (o Options) shapeOf(lines []headLine) (delimiter rune, width int) {
	choices := o.delimiters()
	// Unless many lines have a delimiter, there is one column.
	delimiter, width = choices[len(choices)-1], 1
	most := 0
	for _, choice := range choices {
		counts, split := widths(lines, choice)
		for n, count := range counts {
			if 3*split >= len(lines) && (count > most || count == most && choice == delimiter && n > width) {
				delimiter, width, most = choice, n, count
			}
		}
	}
	return delimiter, width
}

// widths counts the lines of each width above 1 that a delimiter gives, and all those lines.
func widths(lines []headLine, delimiter rune) (counts map[int]int, split int) {
	counts = map[int]int{}
	for _, line := range lines {
		if !strings.ContainsRune(line.bare, delimiter) {
			continue
		}
		counts[len(headLine{text: line.bare}.cells(delimiter))]++
		split++
	}
	return counts, split
}

// layoutByShape takes the first row of words that is as wide as the table.
func (o Options) layoutByShape(in *textReader) (layout, error) {
	lines := o.head(in, 1)
	if len(lines) == 0 {
		return layout{}, nil
	}
	delimiter, width := o.shapeOf(lines)
	rows := make([][]string, len(lines))
	for i, line := range lines {
		rows[i] = line.cells(delimiter)
	}
	header := headerAmong(rows, width)
	if header < 0 {
		return layout{}, fmt.Errorf("line %d: expected JSON, or a CSV header with a name for each column: "+
			"give --no-header if there is none, or else --header-line or --delimiter", lines[0].number)
	}
	if len(rows[header]) == 1 {
		// The delimiter came from another line, which a reader with a schema does not look at.
		l, _ := o.asHeader(lines[header], nil)
		return l, nil
	}
	return layout{first: lines[header], delimiter: delimiter}, nil
}

// punctuatingComma matches a comma that cannot be part of a number.
var punctuatingComma = regexp.MustCompile(`(^|\D),|,(\D|$)`)

// layoutWithoutHeader has only the rows to go by, and on a pipe perhaps only one,
// so it refuses wherever they can be split in two ways.
func (o Options) layoutWithoutHeader(in *textReader) (layout, error) {
	lines := o.head(in, 0)
	if len(lines) == 0 {
		return layout{}, nil
	}
	if o.Delimiter == "" && lines[0].opensJSON() {
		return layout{}, errors.New("--no-header is for CSV, but the input starts as JSON does; if it is CSV, give --delimiter too")
	}
	delimiter, width := o.shapeOf(lines)
	numeric := !slices.ContainsFunc(lines, func(line headLine) bool { return punctuatingComma.MatchString(line.bare) })
	if o.Delimiter == "" && delimiter == ',' && width == 2 && numeric && o.Decimal == "comma" {
		return layout{}, fmt.Errorf("line %d could be two cells or one number: give --delimiter , or --delimiter ';'",
			lines[0].number)
	}
	for _, rival := range o.delimiters() {
		counts, split := widths(lines, rival)
		if rival != delimiter && delimiter != '\t' && len(counts) == 1 && split == len(lines) && (rival != ',' || !numeric) {
			return layout{}, fmt.Errorf("line %d: both %q and %q could separate the cells: give --delimiter",
				lines[0].number, delimiter, rival)
		}
	}
	return layout{first: lines[0], delimiter: delimiter, width: width}, nil
}
