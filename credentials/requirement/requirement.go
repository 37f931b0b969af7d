// Package requirement parses and evaluates conditions on who a member is: the
// filter language, over identity attributes.
//
// Attributes are text and have no schema. A comparison with a number or a
// boolean reads them as such, and passes over those that are not.
package requirement

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

// Limits on one member's attributes, which travel in all its certificates.
const (
	maxValues      = 32
	maxNameLength  = 64
	maxValueLength = 128
)

// An Expr is a parsed requirement. It is immutable.
type Expr struct{ tree *filter.Expr }

// Parse reads a requirement. An empty one is an error, since a variable that
// was left unset must not admit everybody.
func Parse(text string) (*Expr, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New(`it is empty; write a condition on identity attributes, such as role = "nurse"`)
	}
	tree, err := filter.ParseUntyped(text)
	if err != nil {
		return nil, err
	}
	return &Expr{tree}, nil
}

// Matches reports whether a member meets the requirement. A missing attribute
// fails every comparison, and one of several values is enough to pass one.
func (e *Expr) Matches(attributes credentials.Attributes) bool {
	return holds(e.tree, func(comparison *filter.Expr) bool { return passes(comparison, attributes) })
}

// holds reports whether a condition is true, given which of its comparisons are.
func holds(e *filter.Expr, isTrue func(comparison *filter.Expr) bool) bool {
	switch e.Op {
	case filter.And:
		return !slices.ContainsFunc(e.Terms, func(term *filter.Expr) bool { return !holds(term, isTrue) })
	case filter.Or:
		return slices.ContainsFunc(e.Terms, func(term *filter.Expr) bool { return holds(term, isTrue) })
	}
	return isTrue(e)
}

func passes(comparison *filter.Expr, attributes credentials.Attributes) bool {
	return slices.ContainsFunc(attributes[comparison.Attribute.Name], func(text string) bool {
		value, err := comparison.Attribute.ParseLiteral(text)
		return err == nil && comparison.Accepts(value)
	})
}

// String returns the requirement in a form that parses to the same meaning.
func (e *Expr) String() string { return e.tree.String() }

// Tree returns the comparisons and how they combine, to be read only.
func (e *Expr) Tree() *filter.Expr { return e.tree }

// Names returns the attributes that the requirement names, sorted.
func (e *Expr) Names() []string { return slices.Compact(slices.Sorted(slices.Values(names(e.tree)))) }

func names(e *filter.Expr) (all []string) {
	if e.Attribute != nil {
		return []string{e.Attribute.Name}
	}
	for _, term := range e.Terms {
		all = append(all, names(term)...)
	}
	return all
}

// ParseAttribute reads NAME=VALUE. The value comes back in NFC.
func ParseAttribute(text string) (name, value string, err error) {
	name, value, found := strings.Cut(text, "=")
	if !found {
		return "", "", fmt.Errorf("%.80q is not an attribute; write NAME=VALUE, such as role=nurse", text)
	}
	value = norm.NFC.String(value)
	if err := errors.Join(checkName(name), checkValue(name, value)); err != nil {
		return "", "", err
	}
	return name, value, nil
}

// CheckAttributes reports whether one member may have these attributes.
func CheckAttributes(attributes credentials.Attributes) error {
	count := 0
	for _, name := range slices.Sorted(maps.Keys(attributes)) {
		if err := checkName(name); err != nil {
			return err
		}
		for _, value := range attributes[name] {
			if err := checkValue(name, value); err != nil {
				return err
			}
		}
		count += len(attributes[name])
	}
	if count > maxValues {
		return fmt.Errorf("%d attribute values; a member may have %d", count, maxValues)
	}
	return nil
}

func checkName(name string) error {
	// The parser knows best what it can name.
	if e, err := filter.ParseUntyped(name + " = 1"); err != nil || e.Attribute == nil || e.Attribute.Name != name || len(name) > maxNameLength {
		return fmt.Errorf("%.80q cannot name an attribute; use a word of up to %d letters, digits and underscores", name, maxNameLength)
	}
	return nil
}

func checkValue(name, value string) error {
	switch {
	case value == "":
		return fmt.Errorf("the attribute %.80q has no value", name)
	case len(value) > maxValueLength:
		return fmt.Errorf("the value of %.80q has %d bytes; the limit is %d", name, len(value), maxValueLength)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return fmt.Errorf("the value of %.80q must be UTF-8 text without control characters", name)
	}
	return nil
}
