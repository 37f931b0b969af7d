package keyserver

import (
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// A Readership says who may read one event. Each list is sorted by name, and none is nil.
type Readership struct {
	// Members have joined and are not revoked. They include the partners' members that are on record.
	Members []Reader `json:"members"`
	// Invited have an open invite, and may read such events once they join.
	Invited []Reader `json:"invited"`
	// Partners are the networks of which further members could come and read it, if their attributes suit the rules.
	Partners []Reader `json:"partners"`
}

// A Reader is a member or a partner, with the grants and rules that cover an event.
type Reader struct {
	Name string `json:"name"`
	// Grants of a member have its own values in place of each $name.
	Grants []Grant `json:"grants"`
}

// ExplainWho says who gets keys to read a JSON event that is published now. Like [Admin.Explain], it knows nothing of
// the members' filters, or of the readers or audience that a publisher requires.
func (a *Admin) ExplainWho(typ string, event []byte) (Readership, error) {
	return explainWhoCommand.call(a, explainRequest{Type: typ, Event: event})
}

func (s *session) explainWho(r explainRequest) (Readership, error) {
	who, now := Readership{Members: []Reader{}, Invited: []Reader{}, Partners: []Reader{}}, s.now()
	err := s.read(func(v view) error {
		types, err := v.Schema(v.settings)
		if err != nil {
			return err
		}
		coverage, err := policy.NewCoverage(v.rules, types, r.Type, r.Event, now)
		if err != nil {
			return err
		}
		members, err := v.Members()
		for _, m := range members {
			switch m.Status(now) {
			case policy.Joined:
				who.Members = appendReader(who.Members, m.Name, coverage.Grants(m))
			case policy.Invited:
				who.Invited = appendReader(who.Invited, m.Name, coverage.Grants(m))
			}
		}
		for _, p := range v.settings.Partners {
			who.Partners = appendReader(who.Partners, p.Name, coverage.PartnerRules(p))
		}
		return err
	})
	slices.SortFunc(who.Partners, func(a, b Reader) int { return strings.Compare(a.Name, b.Name) })
	return who, err
}

func appendReader(readers []Reader, name string, covering []policy.Grant) []Reader {
	if len(covering) == 0 {
		return readers
	}
	return append(readers, Reader{Name: name, Grants: convertAll(covering, grantFrom)})
}
