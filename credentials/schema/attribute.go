package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/shopspring/decimal"
)

const (
	defaultCells = 256
	maxCells     = 1 << 16
	defaultDepth = 8
	maxDepth     = 16
)

type attributeSpec struct {
	Type      string   `toml:"type"`
	Use       string   `toml:"use"`
	Field     string   `toml:"field"`
	Required  bool     `toml:"required"`
	Min       *bound   `toml:"min"`
	Max       *bound   `toml:"max"`
	Step      *bound   `toml:"step"`
	Match     []string `toml:"match"`
	Depth     *int     `toml:"depth"`
	Separator string   `toml:"separator"`
	Layout    string   `toml:"layout"`
}

// bound is a min, max or step as it was typed: 0.1, not the float nearest to it.
type bound struct {
	text     string
	isNumber bool
}

func (b *bound) UnmarshalTOML(value any) error {
	switch v := value.(type) {
	case int64:
		*b = bound{strconv.FormatInt(v, 10), true}
	case float64:
		*b = bound{strconv.FormatFloat(v, 'g', -1, 64), true}
	case string:
		b.text = v
	case time.Time:
		b.text = v.Format(time.RFC3339Nano)
		// The library gives a time without an offset that of this machine.
		if strings.HasSuffix(v.Location().String(), "-local") {
			b.text = v.Format("2006-01-02T15:04:05.999999999")
		}
	default:
		return errors.New("expected a number or a time")
	}
	return nil
}

// read returns the setting's value for an attribute of a kind.
func (b *bound) read(setting string, kind Kind) (n decimal.Decimal, err error) {
	switch {
	case kind != Time && b.isNumber:
		n, err = parseDecimal(b.text)
	case kind != Time:
		err = errors.New("expected a number, without quotes")
	case setting == "step":
		n, err = parseStep(b.text)
	case b.isNumber:
		err = errors.New("expected a time, such as 2024-01-31")
	default:
		var v Value
		v, err = parseTime(b.text, "")
		n = v.Number()
	}
	if err != nil {
		return n, fmt.Errorf("%s: %w", setting, err)
	}
	return n, nil
}

// IsName reports whether filters could name an attribute so.
func IsName(name string) bool {
	const maxLength = 64
	return utf8.RuneCountInString(name) <= maxLength && attributeName.MatchString(name) &&
		!slices.Contains(keywords, strings.ToLower(name))
}

func (spec attributeSpec) build(name string) (*Attribute, error) {
	if !IsName(name) {
		return nil, fmt.Errorf("filters could not name it; call it by a word of up to 64 letters, digits and underscores "+
			"that is no keyword, and set field = %q", name)
	}
	kind, err := oneOf("type", spec.Type, "", string(Number), string(Integer), string(String), string(Boolean), string(Time))
	if err != nil {
		return nil, err
	}
	use, err := oneOf("use", spec.Use, string(Access), string(Access), string(Route), string(Filter))
	if err != nil {
		return nil, err
	}
	a := &Attribute{Name: name, Field: cmp.Or(spec.Field, name), Kind: Kind(kind), Use: Use(use), Required: spec.Required, Layout: spec.Layout}
	a.spec = spec
	switch {
	case a.Layout != "" && a.Kind != Time:
		err = fmt.Errorf("layout is for times, not for type %q", kind)
	case a.Layout != "" && layouts[a.Layout] == nil:
		err = fmt.Errorf(`layout = %.40q is not "DD/MM/YYYY" or "MM/DD/YYYY", with slashes, dots or dashes; `+
			"a time of day may follow the date, and needs no layout", a.Layout)
	case !a.Kind.Numeric() && a.Kind != Time && (spec.Min != nil || spec.Max != nil || spec.Step != nil):
		err = fmt.Errorf("min, max and step are for numbers, integers and times, not for a %s", kind)
	case a.Kind != String && (spec.Match != nil || spec.Depth != nil || spec.Separator != ""):
		err = fmt.Errorf("match, depth and separator are for strings, not for type %q", kind)
	case a.Kind == String:
		err = a.setTries(spec)
	case a.Kind == Boolean:
		a.Max, a.Step, a.Cells = decimal.NewFromInt(1), decimal.NewFromInt(1), 2
	case a.Use != Filter:
		err = a.setCells(spec)
	}
	return a, err
}

func (a *Attribute) setTries(spec attributeSpec) error {
	for _, match := range spec.Match {
		if _, err := oneOf("match", match, "", "exact", "prefix", "suffix"); err != nil {
			return err
		}
	}
	a.Prefix, a.Suffix = slices.Contains(spec.Match, "prefix"), slices.Contains(spec.Match, "suffix")
	a.Separator = spec.Separator
	hasTrie := a.Prefix || a.Suffix
	switch {
	case spec.Depth == nil && hasTrie:
		a.Depth = defaultDepth
	case spec.Depth == nil:
	case !hasTrie:
		return errors.New(`depth needs match = ["prefix"] or ["suffix"]`)
	case *spec.Depth < 1 || *spec.Depth > maxDepth:
		return fmt.Errorf("depth = %d is not from 1 to %d", *spec.Depth, maxDepth)
	default:
		a.Depth = *spec.Depth
	}
	return nil
}

func (a *Attribute) setCells(spec attributeSpec) error {
	if spec.Min == nil || spec.Max == nil {
		return errors.New(`min and max are missing; give both, or set use = "filter"`)
	}
	var err error
	a.Min, err = spec.Min.read("min", a.Kind)
	if err != nil {
		return err
	}
	a.Max, err = spec.Max.read("max", a.Kind)
	if err != nil {
		return err
	}
	if !a.Min.LessThan(a.Max) {
		return fmt.Errorf("min = %s must be less than max = %s", a.Format(a.Min), a.Format(a.Max))
	}
	if spec.Step == nil {
		a.Step = a.roundStep()
	} else {
		a.Step, err = spec.Step.read("step", a.Kind)
		if err != nil {
			return err
		}
	}
	if !a.Step.IsPositive() {
		return fmt.Errorf("step = %s must be greater than 0", a.FormatStep())
	}
	if a.Kind == Integer && (!a.Min.IsInteger() || !a.Max.IsInteger() || !a.Step.IsInteger()) {
		return errors.New(`an integer's min, max and step are whole; for fractions use type = "number"`)
	}
	cells := a.cellsAt(a.Step)
	if cells.LessThan(decimal.NewFromInt(2)) || cells.GreaterThan(decimal.NewFromInt(maxCells)) {
		return fmt.Errorf("step = %s must give from 2 to %d cells, not %s; try step = %s",
			a.FormatStep(), maxCells, cells, a.formatStep(a.roundStep()))
	}
	a.Cells, a.grid = int(cells.IntPart()), newGrid(a)
	return nil
}

// cellsAt counts the cells that a step gives. An integer's max is a value of
// its own, while a number's is only the end of the last cell.
func (a *Attribute) cellsAt(step decimal.Decimal) decimal.Decimal {
	whole, rest := a.Max.Sub(a.Min).QuoRem(step, 0)
	if a.Kind == Integer || !rest.IsZero() {
		return whole.Add(decimal.NewFromInt(1))
	}
	return whole
}

func (a *Attribute) fewCellsAt(step decimal.Decimal) bool {
	return !a.cellsAt(step).GreaterThan(decimal.NewFromInt(defaultCells))
}

// roundStep returns the smallest of 1, 2 or 5 times a power of ten that gives
// at most defaultCells.
func (a *Attribute) roundStep() decimal.Decimal {
	if a.Kind == Time {
		return a.roundDuration()
	}
	span := a.Max.Sub(a.Min)
	exponent := int32(span.NumDigits()) + span.Exponent() - 4
	if a.Kind == Integer {
		exponent = max(exponent, 0)
	}
	for ; ; exponent++ {
		for _, digit := range []int64{1, 2, 5} {
			if step := decimal.New(digit, exponent); a.fewCellsAt(step) {
				return step
			}
		}
	}
}
