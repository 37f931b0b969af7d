package filter

import (
	"fmt"
	"iter"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Within returns what the filter asks of the events of another version of its type. Each comparison is bound to the
// attribute that has its name there, and matches nothing if that is missing, retired or of another kind. The result is
// nil if no event can match.
func (e *Expr) Within(t *schema.Type) *Expr {
	return e.Map(func(comparison *Expr) *Expr {
		a, err := t.Attribute(comparison.Attribute.Name)
		switch {
		case err != nil, a.Retired, !a.Kind.Compatible(comparison.Attribute.Kind):
			return nil
		case a == comparison.Attribute:
			return comparison
		}
		bound := *comparison
		bound.Attribute = a
		return &bound
	})
}

// Map returns the filter with each comparison replaced by what replace returns for it. There and in the result, nil
// stands for a filter that matches nothing. The filter itself is left as it is.
func (e *Expr) Map(replace func(comparison *Expr) *Expr) *Expr {
	if e.Attribute != nil {
		return replace(e)
	}
	var terms []*Expr
	for _, term := range e.Terms {
		if left := term.Map(replace); left != nil {
			terms = append(terms, left)
		} else if e.Op == And {
			return nil
		}
	}
	if e.Op == Or && len(terms) == 0 {
		return nil
	}
	return Combine(e.Op, terms...)
}

// Comparisons yields the filter's comparisons, from left to right.
func (e *Expr) Comparisons() iter.Seq[*Expr] {
	return func(yield func(*Expr) bool) { e.walk(yield) }
}

func (e *Expr) walk(yield func(*Expr) bool) (more bool) {
	if e.Attribute != nil {
		return yield(e)
	}
	for _, term := range e.Terms {
		if !term.walk(yield) {
			return false
		}
	}
	return true
}

// Redefinition says how a comparison's meaning changes if its attribute goes from one definition to another. It is empty
// if the meaning stays. How an attribute is routed and cut into cells is no part of that.
func (e *Expr) Redefinition(was, next *schema.Attribute) string {
	switch {
	case !next.Kind.Compatible(was.Kind):
		return fmt.Sprintf("the type of %s would change from %s to %s", next.Name, was.Kind, next.Kind)
	case next.Field != was.Field:
		return fmt.Sprintf("the field of %s would change from %q to %q", next.Name, was.Field, next.Field)
	case next.Layout != was.Layout && was.Layout != "":
		return fmt.Sprintf("the layout of %s would change from %q to %q", next.Name, was.Layout, next.Layout)
	case next.Separator != was.Separator && (e.Op == StartsWith || e.Op == EndsWith):
		return fmt.Sprintf("the separator of %s would change from %q to %q", next.Name, was.Separator, next.Separator)
	}
	return ""
}
