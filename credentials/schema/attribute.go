package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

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
}

// bound is a TOML number as the decimal that was typed: 0.1, not the float
// nearest to it.
type bound struct{ value decimal.Decimal }

func (b *bound) UnmarshalTOML(value any) (err error) {
	switch n := value.(type) {
	case int64:
		b.value = decimal.NewFromInt(n)
	case float64:
		b.value, err = parseDecimal(strconv.FormatFloat(n, 'g', -1, 64))
	default:
		err = errors.New("expected a number, without quotes")
	}
	return err
}

func (spec attributeSpec) build(name string) (*Attribute, error) {
	if !attributeName.MatchString(name) || slices.Contains(keywords, strings.ToLower(name)) {
		return nil, fmt.Errorf("filters could not name it; call it by a word of letters, digits and underscores "+
			"that is no keyword, and set field = %q", name)
	}
	kind, err := oneOf("type", spec.Type, "", string(Number), string(Integer), string(String), string(Boolean))
	if err != nil {
		return nil, err
	}
	use, err := oneOf("use", spec.Use, string(Access), string(Access), string(Route), string(Filter))
	if err != nil {
		return nil, err
	}
	a := &Attribute{Name: name, Field: cmp.Or(spec.Field, name), Kind: Kind(kind), Use: Use(use), Required: spec.Required}
	switch {
	case !a.Kind.Numeric() && (spec.Min != nil || spec.Max != nil || spec.Step != nil):
		err = fmt.Errorf("min, max and step are for numbers and integers, not for a %s", kind)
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
	a.Min, a.Max = spec.Min.value, spec.Max.value
	if !a.Min.LessThan(a.Max) {
		return fmt.Errorf("min = %s must be less than max = %s", a.Min, a.Max)
	}
	if spec.Step != nil {
		a.Step = spec.Step.value
	} else {
		a.Step = a.roundStep()
	}
	if !a.Step.IsPositive() {
		return fmt.Errorf("step = %s must be greater than 0", a.Step)
	}
	if a.Kind == Integer && (!a.Min.IsInteger() || !a.Max.IsInteger() || !a.Step.IsInteger()) {
		return errors.New(`an integer's min, max and step are whole; for fractions use type = "number"`)
	}
	cells := a.cellsAt(a.Step)
	if cells.LessThan(decimal.NewFromInt(2)) || cells.GreaterThan(decimal.NewFromInt(maxCells)) {
		return fmt.Errorf("step = %s must give from 2 to %d cells, not %s; try step = %s", a.Step, maxCells, cells, a.roundStep())
	}
	a.Cells = int(cells.IntPart())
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

// roundStep returns the smallest of 1, 2 or 5 times a power of ten that gives
// at most defaultCells.
func (a *Attribute) roundStep() decimal.Decimal {
	span := a.Max.Sub(a.Min)
	exponent := int32(span.NumDigits()) + span.Exponent() - 4
	if a.Kind == Integer {
		exponent = max(exponent, 0)
	}
	for ; ; exponent++ {
		for _, digit := range []int64{1, 2, 5} {
			if step := decimal.New(digit, exponent); !a.cellsAt(step).GreaterThan(decimal.NewFromInt(defaultCells)) {
				return step
			}
		}
	}
}
