package filter

import "github.com/hedgerow-p2p/hedgerow/credentials/schema"

// Within returns what the filter asks of the events of an earlier version of
// its type, in which later attributes are missing. It is nil if none can match.
func (e *Expr) Within(earlier *schema.Type) *Expr {
	if e.Attribute != nil {
		if e.Attribute.Index >= len(earlier.Attributes) {
			return nil
		}
		return e
	}
	var terms []*Expr
	for _, term := range e.Terms {
		if left := term.Within(earlier); left != nil {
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
