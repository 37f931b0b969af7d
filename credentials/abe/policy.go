package abe

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cloudflare/circl/abe/cpabe/tkn20"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// circl's keys hold one value per label, its policies take only ASCII words, and
// its parser ignores what it does not expect. So no user's text reaches it: all
// labels and values are hashes. For each kind as which an attribute's values can
// be read, a key holds
//
//	has(name, kind, value): yes     for each of them, and
//	only(name, kind): the value     or "several".
//
// circl's "not only:v" means that the label is there with another value, which
// is just when some value differs from v.

// maxValues limits those that a requirement names. Each adds to a ciphertext's
// size and cost.
const maxValues = 32

// Parse reads a requirement that keys can enforce.
func Parse(text string) (*requirement.Expr, error) {
	e, err := requirement.Parse(text)
	if err != nil {
		return nil, err
	}
	if at := inexpressible(e.Tree()); at != nil {
		return nil, &filter.Error{Source: text, Offset: at.Offset,
			Message: fmt.Sprintf(`keys cannot enforce %s, only =, != and in; list the values, as in %s in (...)`, at.Op, at.Attribute.Name)}
	}
	if count := countValues(e.Tree()); count > maxValues {
		return nil, fmt.Errorf("it names %d values, and keys can enforce %d; give those members one attribute in common", count, maxValues)
	}
	// Readers get it in its standard spelling, which may be too long.
	if _, err := requirement.Parse(e.String()); err != nil {
		return nil, err
	}
	return e, nil
}

// inexpressible returns the first comparison that no policy has, or nil.
func inexpressible(e *filter.Expr) *filter.Expr {
	if e.Attribute != nil && e.Op != filter.Equal && e.Op != filter.NotEqual && e.Op != filter.In {
		return e
	}
	for _, term := range e.Terms {
		if at := inexpressible(term); at != nil {
			return at
		}
	}
	return nil
}

func countValues(e *filter.Expr) int {
	count := len(e.Operands)
	for _, term := range e.Terms {
		count += countValues(term)
	}
	return count
}

func policyOf(epoch credentials.Epoch, e *requirement.Expr) (policy tkn20.Policy, err error) {
	if inexpressible(e.Tree()) != nil || countValues(e.Tree()) > maxValues {
		return policy, fmt.Errorf("keys cannot enforce %.80q", e)
	}
	err = policy.FromString("epoch:" + epochWord(epoch) + " and " + formula(e.Tree()))
	return policy, err
}

func formula(e *filter.Expr) string {
	var parts []string
	for _, term := range e.Terms {
		parts = append(parts, formula(term))
	}
	for _, operand := range e.Operands {
		if value := valueWord(e.Attribute, operand); e.Op == filter.NotEqual {
			parts = append(parts, "not "+onlyLabel(e.Attribute)+":"+value)
		} else {
			parts = append(parts, hasLabel(e.Attribute, value)+":yes")
		}
	}
	if e.Op == filter.And {
		return "(" + strings.Join(parts, " and ") + ")"
	}
	return "(" + strings.Join(parts, " or ") + ")"
}

// labelsOf returns what the key of a member with these attributes holds.
func labelsOf(epoch credentials.Epoch, attributes credentials.Attributes) map[string]string {
	labels := map[string]string{"epoch": epochWord(epoch)}
	for name, texts := range attributes {
		for _, kind := range []schema.Kind{schema.String, schema.Number, schema.Boolean} {
			a := &schema.Attribute{Name: name, Kind: kind, Use: schema.Filter}
			var values []string
			for _, text := range texts {
				if v, err := a.ParseLiteral(text); err == nil {
					values = append(values, valueWord(a, v))
				}
			}
			for _, value := range values {
				labels[hasLabel(a, value)], labels[onlyLabel(a)] = "yes", value
			}
			if len(slices.Compact(values)) > 1 {
				labels[onlyLabel(a)] = "several"
			}
		}
	}
	return labels
}

func epochWord(epoch credentials.Epoch) string {
	return fmt.Sprintf("s%d_g%d", epoch.Slot, epoch.Generation)
}

func hasLabel(a *schema.Attribute, value string) string {
	return word("has", a.Name, string(a.Kind), value)
}
func onlyLabel(a *schema.Attribute) string { return word("only", a.Name, string(a.Kind)) }

// valueWord is the same for all spellings of a value.
func valueWord(a *schema.Attribute, v schema.Value) string {
	switch a.Kind {
	case schema.Number:
		return word(v.Number().String())
	case schema.Boolean:
		return word(strconv.FormatBool(v.Bool))
	default:
		return word(v.Text)
	}
}

func word(parts ...string) string { return fmt.Sprintf("x%x", sha256.Sum256(wire.Join(parts...))) }
