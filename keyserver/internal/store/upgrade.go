package store

import (
	"errors"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// FormatVersion is the version of the database. Since version 2, a rule lists the partners that it reaches.
const FormatVersion = 2

// upgrade brings settings of version 1 up to date, in memory, and reports whether they needed it. The next change
// stores the result, which the first release then refuses by its version.
//
// In version 1 a rule applied to the members of every partner. Each rule is made to list the partners that could meet
// it without its condition naming them, so that it reaches the same members as before, and no partner that comes later.
func upgrade(s *policy.Settings) (upgraded bool, err error) {
	if s.Version != 1 {
		return false, nil
	}
	for i, g := range s.Rules {
		condition, err := requirement.Parse(g.If)
		if err != nil {
			return false, fmt.Errorf("rule %d: %w", g.ID, err)
		}
		s.Rules[i].Partners = map[string]time.Time{}
		for _, p := range s.Partners {
			if condition.CanMatch(nil, p.Attributes) {
				s.Rules[i].Partners[p.Name] = g.Since
			}
		}
	}
	s.Version = FormatVersion
	return true, nil
}

// GuardUpgrade forbids changes while a key server of the first release runs in the folder. That release looks at the
// version only when it starts, and would apply the stored rules to every partner. A key server of this release stores
// version 2 as it starts, so one that is running over version 1 must be of the first release.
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
