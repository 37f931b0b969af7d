package store

import (
	"errors"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// FormatVersion is the version of the database. Since version 2, a rule lists the partners that it reaches. Since
// version 3, the settings list the relays and the head losses, a grant may open the past, and retain has another
// default. Since version 4, events are locked by grant, there are lists of patterns, and attributes can be redefined.
// Since version 5, there are administrators and a succession, and the audit log is chained and replicated.
const FormatVersion = 5

// upgrade brings settings of an earlier version up to date, in memory, and reports whether they needed it. The next
// change stores the result, which earlier releases then refuse by its version.
func (t Tx) upgrade(s *policy.Settings) (upgraded bool, err error) {
	if s.Version < 1 || s.Version >= FormatVersion {
		return false, nil
	}
	if s.Version < 2 {
		if err := listPartners(s); err != nil {
			return false, err
		}
	}
	if s.Version < 3 {
		if err := t.addHistory(s); err != nil {
			return false, err
		}
	}
	if s.Version < 4 {
		// The next edit sees that this generation has yet to begin. It then rotates, and makes the lists of patterns.
		s.GrantLocksFrom = s.Rotations.Generation() + 1
	}
	s.Version = FormatVersion
	return true, nil
}

// addHistory gives the settings of versions 1 and 2 what it takes to find stored events.
func (t Tx) addHistory(s *policy.Settings) error {
	members, err := t.Members()
	if err != nil {
		return err
	}
	for _, m := range members {
		if m.Relay && m.Peer != "" && m.Revoked.IsZero() {
			s.Relays = append(s.Relays, m.Peer)
		}
	}
	types, err := schema.Load(s.Schema, s.SchemaHistory)
	if err != nil {
		return err
	}
	s.SchemaHistory = types.WithFormerDefault(policy.NextStart)
	// Earlier releases dropped feed records to make room, and never said when they had lost any.
	s.HeadLosses = policy.HeadLosses{{From: policy.Beginning, Until: policy.NextStart, Outage: true}}
	return nil
}

// listPartners upgrades the rules of version 1, which applied to the members of every partner. Each is made to list the
// partners that could meet it without its condition naming them, so that it reaches the same members as before, and no
// partner that comes later.
func listPartners(s *policy.Settings) error {
	for i, g := range s.Rules {
		condition, err := requirement.Parse(g.If)
		if err != nil {
			return fmt.Errorf("rule %d: %w", g.ID, err)
		}
		s.Rules[i].Partners = map[string]time.Time{}
		for _, p := range s.Partners {
			if condition.CanMatch(nil, p.Attributes) {
				s.Rules[i].Partners[p.Name] = g.Since
			}
		}
	}
	return nil
}

// GuardUpgrade forbids changes while a key server of an earlier release runs in the folder. That one looks at the
// version only when it starts, and would misread what is stored or drop parts of it. A key server of this release
// stores the present version as it starts, so one that is running over an earlier version must be of an earlier release.
func (f *Folder) GuardUpgrade() error {
	if !f.outdated || f.Replica != nil {
		return nil
	}
	lock, err := Lock(f.Dir)
	if err == nil {
		return lock.Close()
	}
	f.DB.readOnly = err
	if errors.Is(err, errRunning) {
		f.DB.readOnly = fmt.Errorf("a key server of an earlier release is running in %s, and would misread this change; "+
			"restart it with this hedgerow first", f.Dir)
	}
	return nil
}
