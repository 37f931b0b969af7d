package credentials

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// ParseTemplate reads the grant of a rule. It is like ParseGrant, but the filter may have variables, written $name.
// Such a grant must be filled in before anything is planned or issued under it.
func ParseTemplate(s *schema.Schema, source string) (Grant, error) {
	name, _, conditional := strings.Cut(source, ":")
	t, err := s.Type(strings.TrimSpace(name))
	if err != nil || !conditional {
		return ParseGrant(s, source)
	}
	f, err := filter.ParseTemplate(t, source, len(name)+1)
	if err != nil {
		return Grant{}, err
	}
	if len(f.Names()) == 0 {
		return ParseGrant(s, source)
	}
	for _, sample := range f.Samples() {
		if _, err := ParseGrant(s, Grant{Type: t, Filter: sample}.String()); err != nil {
			return Grant{}, fmt.Errorf("with one value for each $: %w", err)
		}
	}
	return Grant{Type: t, Filter: f}, nil
}

// MatchesNothing reports whether ParseGrant refused a grant because no event could pass its filter.
func MatchesNothing(err error) bool { return errors.Is(err, errMatchesNothing) }
