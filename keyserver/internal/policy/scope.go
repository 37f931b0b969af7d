package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// A Scope is the condition that the members of one administrator meet. A nil Scope has every member.
type Scope struct{ condition *requirement.Expr }

// ParseScope reads a condition on attributes.
func ParseScope(text string) (*Scope, error) {
	condition, err := parseToStore(text, "the scope")
	if err != nil {
		return nil, err
	}
	return &Scope{condition}, nil
}

func (s *Scope) String() string { return s.condition.String() }

// Has reports whether a member's attributes meet the scope.
func (s *Scope) Has(m *Member) bool { return s == nil || s.condition.Matches(m.Attributes) }

// Members returns those of some members that the scope has. It changes the slice.
func (s *Scope) Members(members []*Member) []*Member {
	return slices.DeleteFunc(members, func(m *Member) bool { return !s.Has(m) })
}

// CheckReach returns a refusal unless the scope's administrator may change a member, which is nil if there is none of
// that name. It does not tell a name that is unknown from one that is another's.
func (s *Scope) CheckReach(name string, m *Member) error {
	switch {
	case m == nil || !s.Has(m):
		return s.Refuse("%.80q is not one of its members", name)
	case m.Admin:
		return s.Refuse("%q is an administrator", name)
	}
	return nil
}

// CheckChange returns a refusal unless the scope's administrator may turn one record into another. before is nil for a
// new name.
func (s *Scope) CheckChange(before, after *Member) error {
	if before == nil {
		before = &Member{}
	} else if err := s.CheckReach(before.Name, before); err != nil {
		return err
	}
	if !slices.Equal(before.privileges(), after.privileges()) {
		return s.RefusePrivileges()
	}
	namedBefore, othersBefore := s.split(before.Attributes)
	named, others := s.split(after.Attributes)
	if !othersBefore.Equal(others) {
		return s.Refuse("it can set only %s", strings.Join(s.condition.Names(), " and "))
	}
	// Whoever makes an invite can use it, and so could become a member that has more than the scope's rules give.
	invites := after.InviteHash != before.InviteHash
	if beyond := slices.Concat(after.privileges(), slices.Sorted(maps.Keys(others))); invites && len(beyond) > 0 {
		return s.Refuse("a new device of %q would have what it cannot give (%s)", after.Name, strings.Join(beyond, "; "))
	}
	if !invites && namedBefore.Equal(named) {
		return nil
	}
	// Taking away a value that lies outside the scope would undo what another administrator has done.
	if len(namedBefore) > 0 && !s.condition.Confines(namedBefore) {
		return s.Refuse("%q has attributes that are not wholly within it (%s)", after.Name, DescribeAttributes(namedBefore))
	}
	if !s.condition.Confines(named) {
		return s.Refuse("the attributes that %q would have are not wholly within it (%s)", after.Name, DescribeAttributes(named))
	}
	return nil
}

// Refuse returns the refusal of something that lies beyond the scope.
func (s *Scope) Refuse(format string, args ...any) error {
	return fault.Denied(drops.NotPermitted, "this administrator's scope is %s, and %s; ask an administrator without a scope",
		s, fmt.Sprintf(format, args...))
}

// RefusePrivileges returns the refusal of a grant, a rule or a role.
func (s *Scope) RefusePrivileges() error {
	return s.Refuse("it cannot change grants or rules, or make relays, observers or administrators")
}

// split divides attributes into those that the scope names, and the others.
func (s *Scope) split(attributes credentials.Attributes) (named, others credentials.Attributes) {
	named, others = credentials.Attributes{}, credentials.Attributes{}
	names := s.condition.Names()
	for name, values := range attributes {
		if slices.Contains(names, name) {
			named[name] = values
		} else {
			others[name] = values
		}
	}
	return named, others
}

// privileges describes all that the member has in its own right, and not by its attributes.
func (m *Member) privileges() []string {
	privileges := m.Roles()
	for _, g := range m.Grants {
		privileges = append(privileges, g.Label())
	}
	return privileges
}

// Roles describes what the member is, beyond a publisher or subscriber.
func (m *Member) Roles() (roles []string) {
	if m.Relay {
		roles = append(roles, "a relay")
	}
	if m.Observer {
		roles = append(roles, "an observer")
	}
	switch {
	case m.Scope != "":
		roles = append(roles, "an administrator of "+m.Scope)
	case m.Admin:
		roles = append(roles, "an administrator")
	}
	return roles
}

// AdminScope returns the scope within which a device administers the network, or a refusal if it does not.
func (m *Member) AdminScope(device peer.ID) (*Scope, error) {
	switch err := m.CheckDevice(device); {
	case err != nil:
		return nil, err
	case !m.Admin:
		return nil, fault.Denied(drops.NotPermitted,
			"%q is not an administrator; the key server's operator can add one with `hedgerow keyserver invite NAME --admin`", m.Name)
	case m.Scope == "":
		return nil, nil
	}
	return ParseScope(m.Scope)
}

// Administers reports whether the member surely may do all that an administrator with a scope may. The empty scope has
// every member.
func (m *Member) Administers(scope string) bool {
	if !m.Admin || m.Scope == "" || m.Scope == scope {
		return m.Admin
	}
	own, ownErr := requirement.Parse(m.Scope)
	other, err := requirement.Parse(scope)
	return ownErr == nil && err == nil && narrows(other.Tree(), own.Tree())
}

// narrows reports whether their forms show that all values which lie wholly within one condition do so within another.
// It is not enough that the one implies the other: `org = "a" and role = "boss"` can give a role, and `org = "a"` cannot.
func narrows(narrow, wide *filter.Expr) bool {
	switch {
	case narrow.Op == filter.Or:
		return all(narrow.Terms, func(n *filter.Expr) bool { return narrows(n, wide) })
	case wide.Op == filter.Or:
		return slices.ContainsFunc(wide.Terms, func(w *filter.Expr) bool { return narrows(narrow, w) })
	case narrow.Op == filter.And && wide.Op == filter.And:
		return all(narrow.Terms, func(n *filter.Expr) bool {
			return slices.ContainsFunc(wide.Terms, func(w *filter.Expr) bool { return narrows(n, w) })
		}) && all(wide.Terms, func(w *filter.Expr) bool {
			return slices.ContainsFunc(narrow.Terms, func(n *filter.Expr) bool { return narrows(n, w) })
		})
	case narrow.Op == filter.And || wide.Op == filter.And:
		return false
	case narrow.Op == filter.Equal || narrow.Op == filter.In:
		return narrow.Attribute.Name == wide.Attribute.Name && narrow.Attribute.Kind == wide.Attribute.Kind &&
			all(narrow.Operands, wide.Accepts)
	}
	return narrow.String() == wide.String()
}

func all[T any](items []T, test func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !test(item) })
}
