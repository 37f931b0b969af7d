package infer

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// A string is a category if it has few values, and short ones. Routing by it costs a pairing for each in every epoch.
const maxCategories, maxCategoryBytes = 512, 64

var quotedNumber = regexp.MustCompile(`^-?(0|[1-9]\d{0,8})(\.\d+)?$`)

// decoratedNumber matches the likes of $4.50, 12 %, and an accountant's (1.5) and 1.5-.
var decoratedNumber = regexp.MustCompile(`^-?\p{Sc} ?-?[\d.,]+$|^-?[\d.,]+ ?[\p{Sc}%-]$|^\([\d.,]+\)$`)

var errMixed = errors.New("no one type takes all its values")

// A column gathers what is known of one field, in bounded memory.
type column struct {
	field string
	// forms has a bit for each records.Form seen, except Null.
	forms uint
	// objects says that a value was an array of objects.
	objects bool
	// values counts those that are present, and marks the likes of NA.
	values, marks int
	// record is the latest to have had the field.
	record   int
	repeated bool

	// The counts of values that each kind would accept.
	numbers, booleans, times int
	// quotedNumbers counts JSON strings such as "4.5".
	quotedNumbers int
	// decorated counts the cells that match decoratedNumber.
	decorated int
	// notNumber is the first value that is none, and example the first of all.
	notNumber, example records.Field
	// spread reads the likes of 1,234 with a decimal point. From the first of them
	// on, withComma has the other reading.
	spread
	withComma    *spread
	resemblances [len(lookalikes)]resemblance
	versions     versionResemblance
	pairs        pairs

	// layouts are those that fit every date so far. bare says that a time had no offset.
	layouts           []string
	needsLayout, bare bool
	// recent says that a time had a year near ours, as a code such as 4321-1-2 has not.
	recent bool
	// firstYear and lastYear span the times.
	firstYear, lastYear int

	// distinct is nil once the strings are too many or too long for a category.
	distinct map[string]bool
	// longest is the most bytes that a value had, if any was too long for a category.
	longest int
}

func newColumn(field string) *column {
	return &column{field: field, distinct: map[string]bool{}, spread: newSpread(), firstYear: 9999}
}

func (c *column) add(f records.Field, record int, random *rand.Rand) {
	c.repeated, c.record = c.repeated || c.record == record, record
	if f.Form == records.Null {
		return
	}
	c.forms |= 1 << f.Form
	c.objects = c.objects || f.Form == records.Array && strings.HasPrefix(strings.TrimSpace(f.Text[1:]), "{")
	if len(f.Text) > maxCategoryBytes {
		c.longest = max(c.longest, len(f.Text), len(norm.NFC.String(f.Text)))
	}
	if c.distinct != nil {
		c.addCategory(norm.NFC.String(f.Text)) // Filters compare strings so.
	}
	if f.Missing {
		c.marks++
		return
	}
	c.values++
	if c.values == 1 {
		c.example = excerpt(f)
	}
	if strings.EqualFold(f.Text, "true") || strings.EqualFold(f.Text, "false") {
		c.booleans++
	}
	if f.Form == records.Text && c.quotedNumbers == c.values-1 && quotedNumber.MatchString(f.Text) {
		c.quotedNumbers++
	}
	if f.Form == records.Cell && c.numbers+c.decorated == c.values-1 && decoratedNumber.MatchString(f.Text) {
		c.decorated++
	}
	if c.times == c.values-1 && c.addTime(f.Text) {
		c.times++
	}
	if !c.addNumber(f, random) && c.notNumber.Line == 0 {
		c.notNumber = excerpt(f)
	}
}

func (c *column) addCategory(text string) {
	switch {
	case c.distinct[text]:
	case len(c.distinct) == maxCategories, len(text) > maxCategoryBytes:
		c.distinct = nil
	default:
		c.distinct[strings.Clone(text)] = true
	}
}

// excerpt keeps a field from holding on to its whole record.
func excerpt(f records.Field) records.Field {
	return records.Field{Line: f.Line, Text: excerptOf(f.Text)}
}

func excerptOf(text string) string { return fmt.Sprintf("%.40s", text) }

func (c *column) addNumber(f records.Field, random *rand.Rand) bool {
	if f.Number == "" {
		return false
	}
	if f.WithComma != "" && c.withComma == nil {
		c.withComma = new(c.spread)
		c.withComma.sample = slices.Clone(c.sample)
	}
	slot := c.numbers
	if slot >= sampleSize {
		slot = random.IntN(c.numbers + 1)
	}
	if !c.spread.add(f.Number, slot) {
		return false
	}
	if c.withComma != nil {
		c.withComma.add(cmp.Or(f.WithComma, f.Number), slot)
	}
	c.numbers++
	if f.Form == records.Cell {
		for i, l := range lookalikes {
			c.resemblances[i].add(l, f.Text)
		}
		c.versions.add(f.Text)
		c.pairs.add(f)
	}
	return true
}

// useDecimalComma gives the column's numbers that have two readings the one with
// a decimal comma, which may make integers of them all, or the reverse.
func (c *column) useDecimalComma() {
	if c.withComma != nil {
		c.spread = *c.withComma
	}
}

// asText explains why a column whose cells can all be read as numbers is text, if it is.
func (c *column) asText() string {
	const remark = `%q may be %s, so it is text. If it is a quantity, set type = "number".`
	for i, r := range c.resemblances {
		if r.holds() {
			return fmt.Sprintf(remark, r.example, lookalikes[i].what)
		}
	}
	if c.versions.holds() {
		return fmt.Sprintf(remark, c.versions.example, "a version")
	}
	if c.fractions && versionField.MatchString(c.field) {
		return fmt.Sprintf(remark, c.example.Text, "a version")
	}
	return ""
}

func (c *column) addTime(text string) bool {
	parse := func(layout string) (schema.Value, error) {
		return (&schema.Attribute{Kind: schema.Time, Layout: layout}).ParseLiteral(text)
	}
	v, err := parse("")
	if choices := schema.LayoutsFor(text); choices != nil {
		if !c.needsLayout {
			c.layouts, c.needsLayout = choices, true
		}
		c.layouts = slices.DeleteFunc(c.layouts, func(layout string) bool {
			read, err := parse(layout)
			if err == nil {
				v = read
			}
			return err != nil
		})
	} else if err != nil {
		return false
	}
	_, clock, _ := strings.Cut(v.Text, "T")
	c.bare = c.bare || !strings.ContainsAny(clock, "Z+-")
	c.recent = c.recent || "1700" <= v.Text && v.Text < "2200"
	if year, err := strconv.Atoi(v.Text[:min(4, len(v.Text))]); err == nil {
		c.firstYear, c.lastYear = min(c.firstYear, year), max(c.lastYear, year)
	}
	return v.Present
}

// kind returns the narrowest kind that takes every value, with any remark that
// the choice needs. An error says why no kind does.
func (c *column) kind() (kind schema.Kind, remark string, err error) {
	is := func(form records.Form) bool { return c.forms == 1<<form }
	times := c.times == c.values && c.recent && !versionField.MatchString(c.field)
	switch {
	case c.repeated:
		return "", "", errors.New("a record has it twice")
	case c.values == 0:
		return "", "", errors.New("it has no values")
	case is(records.Array) && c.objects:
		return "", "", fmt.Errorf("it is an array of objects; if those are the events, give --records %.60q", c.field)
	case is(records.Array):
		return "", "", fmt.Errorf("it is an array; field = %q would read the first element", c.field+".0")
	case is(records.Boolean), is(records.Cell) && c.booleans == c.values:
		return schema.Boolean, "", nil
	case is(records.Cell) && c.numbers == c.values && c.asText() != "":
		return schema.String, c.asText(), nil
	case c.numbers == c.values:
		return c.numberKind(), "", nil
	case !is(records.Cell) && !is(records.Text):
		return "", "", fmt.Errorf("%w; see line %d", errMixed, max(c.notNumber.Line, c.example.Line))
	case times && len(c.layouts) == 2:
		return schema.String, fmt.Sprintf(`No date shows whether the day or the month comes first, so it stays text. `+
			`To compare times, set type = "time" and layout = %q or %q.`, c.layouts[0], c.layouts[1]), nil
	case times && c.bare:
		return schema.Time, "A time without an offset counts as UTC, in events and filters alike.", nil
	case times:
		return schema.Time, "", nil
	case is(records.Text) && c.quotedNumbers == c.values:
		return schema.String, "Its numbers are in quotes, so it is text, and filters cannot compare it by size.", nil
	case c.numbers+c.decorated == c.values:
		return schema.String, fmt.Sprintf("Its numbers have units or signs, as in %q, so it is text, "+
			"and filters cannot compare it by size.", c.notNumber.Text), nil
	case c.mostlyNumbers():
		return schema.String, fmt.Sprintf("Most values are numbers, but line %d has %q, so it is text.", c.notNumber.Line, c.notNumber.Text), nil
	}
	return schema.String, "", nil
}

func (c *column) numberKind() schema.Kind {
	if c.fractions {
		return schema.Number
	}
	return schema.Integer
}

func (c *column) mostlyNumbers() bool { return c.numbers < c.values && 2*c.numbers > c.values }

// isCategory reports whether the strings are few, and repeat.
func (c *column) isCategory() bool {
	return len(c.distinct) > 1 && 2*len(c.distinct) <= c.values+c.marks && c.times < c.values && !c.mostlyNumbers()
}
