package keyserver

import (
	"errors"
	"fmt"
	"time"
)

// upgrade brings settings of version 1 up to date, in memory. The next change stores the result, which the first
// release then refuses by its version.
//
// In version 1 a rule applied to the members of every partner. Each rule lists the partners that could meet it
// without its condition naming them, so that it reaches the same members as before, and no partner that comes later.
func (s *settings) upgrade() error {
	if s.Version != 1 {
		return nil
	}
	for i, g := range s.Rules {
		r, err := parseRule(g)
		if err != nil {
			return fmt.Errorf("rule %d: %w", g.ID, err)
		}
		s.Rules[i].Partners = map[string]time.Time{}
		for _, p := range s.Partners {
			if r.condition.CanMatch(nil, p.Attributes) {
				s.Rules[i].Partners[p.Name] = g.Since
			}
		}
	}
	s.Version, s.upgraded = storeVersion, true
	return nil
}

// guardUpgrade forbids changes while a key server of the first release runs in dir. That release looks at the version
// only when it starts, and would apply the stored rules to every partner. A key server of this release
// stores version 2 as it starts, so one that is running over version 1 must be of the first release.
func (s *state) guardUpgrade(dir string) error {
	if !s.settings.upgraded || s.replica != nil {
		return nil
	}
	lock, err := lockFolder(dir)
	if err == nil {
		return lock.Close()
	}
	s.store.readOnly = err
	if errors.Is(err, errRunning) {
		s.store.readOnly = fmt.Errorf("a key server of an earlier release is running in %s, and would misread this change; "+
			"restart it with this hedgerow first", dir)
	}
	return nil
}
