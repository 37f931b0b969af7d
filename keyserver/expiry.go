package keyserver

import "time"

// awaitExpiry makes sure that the server looks in when any of the grants ends.
func (s *settings) awaitExpiry(grants []Grant) {
	for _, g := range grants {
		if !g.Until.IsZero() && (s.NextExpiry.IsZero() || g.Until.Before(s.NextExpiry)) {
			s.NextExpiry = g.Until
		}
	}
}

func (e *edit) dropExpired(m *memberRecord, held []Grant) []Grant {
	return e.drop("expire", m, held, func(g Grant) bool { return g.expired(e.now) })
}

// expireGrants removes the grants whose time is up, and voids the keys issued
// under them. Refusing new keys does not wait for it.
func (s *Server) expireGrants() error {
	now := s.now()
	if next := s.policy.Load().NextExpiry; s.isReplica() || next.IsZero() || now.Before(next) {
		return nil
	}
	err := s.state.edit(now, (*edit).expire)
	if err == nil {
		_, err = s.readPolicy()
	}
	return err
}

func (e *edit) expire() error {
	members, err := e.members()
	if err != nil {
		return err
	}
	e.settings.NextExpiry = time.Time{}
	e.settings.Rules = e.dropExpired(nil, e.settings.Rules)
	e.settings.awaitExpiry(e.settings.Rules)
	for _, listed := range members {
		m, err := e.member(listed.Name)
		if err != nil {
			return err
		}
		m.Grants = e.dropExpired(m, m.Grants)
		e.settings.awaitExpiry(m.Grants)
		if len(m.Grants) < len(listed.Grants) {
			if err := e.putMember(m); err != nil {
				return err
			}
		}
	}
	return nil
}
