package infer

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

const (
	// sampleSize is how many numbers of a column are kept to find its bulk.
	sampleSize = 2048
	// A string is a category if it has few values, and short ones.
	maxCategories, maxCategoryBytes = 64, 64
)

// paddedCode matches postcodes and the like, which are not 7 if they are 007.
var paddedCode = regexp.MustCompile(`^0\d{2,}$`)

var quotedNumber = regexp.MustCompile(`^-?(0|[1-9]\d{0,8})(\.\d+)?$`)

var errMixed = errors.New("no one type takes all its values")

// A column gathers what is known of one field, in bounded memory.
type column struct {
	field string
	// forms has a bit for each records.Form seen, except Null.
	forms uint
	// values counts those that are present, and marks the likes of NA.
	values, marks int
	// record is the latest to have had the field.
	record   int
	repeated bool

	// The counts of values that each kind would accept.
	numbers, booleans, times int
	// quotedNumbers counts JSON strings such as "4.5".
	quotedNumbers int
	// notNumber is the first value that is none, and example the first of all.
	notNumber, example records.Field
	ambiguous          error
	fractions, padded  bool
	// unordered says that a number was not above the one before.
	unordered   bool
	least, most float64
	sample      []float64

	// layouts are those that fit every date so far. bare says that a time had no offset.
	layouts           []string
	needsLayout, bare bool

	// distinct is nil once the strings are too many or too long for a category.
	distinct map[string]bool
}

func newColumn(field string) *column {
	return &column{field: field, distinct: map[string]bool{}, least: math.Inf(1), most: math.Inf(-1)}
}

func (c *column) add(f records.Field, record int, random *rand.Rand) {
	c.repeated, c.record = c.repeated || c.record == record, record
	if f.Form == records.Null {
		return
	}
	c.forms |= 1 << f.Form
	if c.distinct != nil {
		c.addCategory(norm.NFC.String(f.Text)) // Filters compare strings so.
	}
	if f.Missing {
		c.marks++
		return
	}
	if c.values++; c.values == 1 {
		c.example = excerpt(f)
	}
	if strings.EqualFold(f.Text, "true") || strings.EqualFold(f.Text, "false") {
		c.booleans++
	}
	if f.Form == records.Text && c.quotedNumbers == c.values-1 && quotedNumber.MatchString(f.Text) {
		c.quotedNumbers++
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
	return records.Field{Line: f.Line, Text: fmt.Sprintf("%.40s", f.Text)}
}

func (c *column) addNumber(f records.Field, random *rand.Rand) bool {
	if f.Ambiguous != nil {
		if c.numbers++; c.ambiguous == nil {
			c.ambiguous = f.Ambiguous
		}
		return true
	}
	if f.Number == "" {
		return false
	}
	v, err := (&schema.Attribute{Kind: schema.Number}).ParseLiteral(f.Number)
	if err != nil {
		return false
	}
	c.numbers++
	// Who writes 12.0 may write 12.5.
	c.fractions = c.fractions || !v.IsInteger() || strings.Contains(f.Number, ".")
	c.padded = c.padded || paddedCode.MatchString(f.Text)
	n, _ := strconv.ParseFloat(f.Number, 64) // Beyond a float's range it is infinite, and gets no cells.
	c.unordered = c.unordered || n <= c.most
	c.least, c.most = min(c.least, n), max(c.most, n)
	if len(c.sample) < sampleSize {
		c.sample = append(c.sample, n)
	} else if i := random.IntN(c.numbers); i < sampleSize {
		c.sample[i] = n
	}
	return true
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
	return v.Present
}

// kind returns the narrowest kind that takes every value, with any remark that
// the choice needs. An error says why no kind does.
func (c *column) kind() (kind schema.Kind, remark string, err error) {
	is := func(form records.Form) bool { return c.forms == 1<<form }
	switch {
	case c.repeated:
		return "", "", errors.New("a record has it twice")
	case c.values == 0:
		return "", "", errors.New("it has no values")
	case is(records.Array):
		return "", "", fmt.Errorf("it is an array; field = %q would read the first element", c.field+".0")
	case is(records.Boolean), is(records.Cell) && c.booleans == c.values:
		return schema.Boolean, "", nil
	case is(records.Cell) && c.numbers == c.values && c.padded:
		return schema.String, "Leading zeros make it a code, not a number.", nil
	case c.numbers == c.values && c.fractions:
		return schema.Number, "", nil
	case c.numbers == c.values:
		return schema.Integer, "", nil
	case !is(records.Cell) && !is(records.Text):
		return "", "", fmt.Errorf("%w; see line %d", errMixed, max(c.notNumber.Line, c.example.Line))
	case c.times == c.values && len(c.layouts) == 2:
		return schema.String, fmt.Sprintf(`No date shows whether the day or the month comes first, so it stays text. `+
			`To compare times, set type = "time" and layout = %q or %q.`, c.layouts[0], c.layouts[1]), nil
	case c.times == c.values && c.bare:
		return schema.Time, "A time without an offset counts as UTC, in events and filters alike.", nil
	case c.times == c.values:
		return schema.Time, "", nil
	case is(records.Text) && c.quotedNumbers == c.values:
		return schema.String, "Its numbers are in quotes, so it is text, and filters cannot compare it by size.", nil
	case c.mostlyNumbers():
		return schema.String, fmt.Sprintf("Most values are numbers, but line %d has %q, so it is text.", c.notNumber.Line, c.notNumber.Text), nil
	}
	return schema.String, "", nil
}

func (c *column) mostlyNumbers() bool { return c.numbers < c.values && 2*c.numbers > c.values }

// isCategory reports whether the strings are few, and repeat.
func (c *column) isCategory() bool {
	return len(c.distinct) > 1 && 2*len(c.distinct) <= c.values+c.marks && c.times < c.values && !c.mostlyNumbers()
}
