// Package schema describes event types and reads attribute values from events.
package schema

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Schema is a network's event types. It is immutable.
type Schema struct {
	// Types has those of the file, and then any that have been retired.
	Types []*Type
	// Source is the TOML that it was parsed from.
	Source string
	// History is what Load takes beside the source.
	History *wire.SchemaHistory
}

// ErrUnknownAttribute is wrapped by the error for a name that a type lacks.
var ErrUnknownAttribute = errors.New("unknown attribute")

// Type returns the named type, or an error that suggests another.
func (s *Schema) Type(name string) (*Type, error) {
	var names []string
	for _, t := range s.Types {
		if t.Name == name {
			return t, nil
		}
		names = append(names, t.Name)
	}
	return nil, fmt.Errorf("unknown event type %.80q; %s", name, input.Suggest(name, names))
}

// A Type is one kind of event.
type Type struct {
	Name   string
	Retain time.Duration
	// RelaysOnly keeps subscribers from forwarding for each other.
	RelaysOnly bool
	// Shorter is the least that Retain has been, if it was ever raised.
	Shorter Retention
	// Retired is set if the type can be published no more. All its attributes are then retired too.
	Retired bool

	retainStated bool
	// Attributes are in the order in which they came, and then in that of the file. Retired ones are left out.
	Attributes []*Attribute

	// byName also has the retired attributes.
	byName, byField map[string]*Attribute
	// history is nil until the schema first changes.
	history *wire.TypeHistory
	// earlier has the type's former versions, oldest first.
	earlier []version
}

// Attribute returns the named attribute, which may be retired, or an error that suggests another.
func (t *Type) Attribute(name string) (*Attribute, error) {
	if a, ok := t.byName[name]; ok {
		return a, nil
	}
	var names []string
	for _, a := range t.Attributes {
		names = append(names, a.Name)
	}
	return nil, fmt.Errorf("%w %.80q; %s", ErrUnknownAttribute, name, input.Suggest(name, names))
}

// ByField returns the attribute that reads a column or JSON key, or nil.
func (t *Type) ByField(field string) *Attribute { return t.byField[field] }

// A Kind is an attribute's data type.
type Kind string

// The kinds, as a schema spells them.
const (
	Number  Kind = "number"
	Integer Kind = "integer"
	String  Kind = "string"
	Boolean Kind = "boolean"
	Time    Kind = "time"
)

// Numeric reports whether values of the kind are written as numbers.
func (k Kind) Numeric() bool { return k == Number || k == Integer }

// Compatible reports whether a comparison that was written for one kind means the same for the other.
func (k Kind) Compatible(other Kind) bool { return k == other || k.Numeric() && other.Numeric() }

// A Use says whether events are routed by an attribute, and who may learn its value. Grants may name one of any use.
type Use string

// The uses, as a schema spells them.
const (
	// Access attributes are in tags, and a member gets tokens for them only inside its grants.
	Access Use = "access"
	// Route attributes are in tags too, and their cells are no secret from subscribers.
	Route Use = "route"
	// Filter attributes are in no tag. Publishers see the values that grants compare them with.
	Filter Use = "filter"
)

// An Attribute is one typed field of an event.
type Attribute struct {
	// Index is the attribute's place in its type and in Values.
	Index       int
	Name, Field string
	Kind        Kind
	Use         Use
	Required    bool
	// Since is the first generation of keys that has the attribute.
	Since uint32
	// Retired is set if the attribute is read from events no more, and so is missing in all of them. Filters may
	// still name it, for the sake of earlier events. It has the settings that it had last, and an Index past its
	// type's Attributes.
	Retired bool

	// Min, Max and Step cut a routed number into Cells cells. A boolean is cut
	// like an integer from 0 to 1, and a time like its seconds since 1970.
	Min, Max, Step decimal.Decimal
	Cells          int
	grid           grid

	// Prefix and Suffix say which tries a routed string has. Each goes Depth
	// characters deep or, with a Separator, Depth segments.
	Prefix, Suffix bool
	Depth          int
	Separator      string

	// Layout is a form of date that a time takes beside ISO 8601.
	Layout string

	// spec is what the attribute was built from.
	spec attributeSpec
}

// Definition encodes all that gives the attribute's credentials their meaning,
// so that keys never carry over to an attribute that was redefined.
func (a *Attribute) Definition() []byte {
	return wire.Join(string(a.Kind), string(a.Use), a.Min.String(), a.Step.String(),
		strconv.Itoa(a.Cells), strconv.Itoa(a.Depth), a.Separator)
}

// Edge returns the number at which a cell starts. The first cell also holds
// all below its edge.
func (a *Attribute) Edge(cell int) decimal.Decimal {
	return a.Min.Add(a.Step.Mul(decimal.NewFromInt(int64(cell))))
}

// Cell returns the cell that holds n.
func (a *Attribute) Cell(n decimal.Decimal) int {
	switch {
	case n.LessThan(a.Min):
		return 0
	case n.GreaterThan(a.Max):
		return a.Cells - 1
	}
	steps, _ := n.Sub(a.Min).QuoRem(a.Step, 0)
	return min(int(steps.IntPart()), a.Cells-1)
}

// Parts splits a string into its segments or, without a Separator, its
// characters. With fromEnd the last comes first.
func (a *Attribute) Parts(text string, fromEnd bool) []string {
	parts := strings.Split(text, a.Separator)
	if fromEnd {
		slices.Reverse(parts)
	}
	return parts
}

// AffixParts is Parts for a prefix or suffix, where "a/b/" means the segments
// a and b, not also a third that is empty.
func (a *Attribute) AffixParts(affix string, fromEnd bool) []string {
	parts := a.Parts(affix, fromEnd)
	if last := len(parts) - 1; last > 0 && parts[last] == "" {
		return parts[:last]
	}
	return parts
}

// LongestRetain returns how long the events of any type are kept, at most.
func (s *Schema) LongestRetain() (longest time.Duration) {
	for _, t := range s.Types {
		longest = max(longest, t.Retain)
	}
	return longest
}
