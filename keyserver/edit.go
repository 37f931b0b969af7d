package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// An edit is one change to who may do what. It is made, audited and, if need
// be, followed by new keys in a single transaction.
type edit struct {
	transaction
	state    *state
	settings *settings
	now      time.Time
	// rotate is set by a step after which the keys in use are wrong.
	rotate bool
	notes  []AuditEntry
}

func (s *state) edit(now time.Time, fn func(*edit) error) error {
	return s.change(now, func(t transaction, current *settings) error {
		e := &edit{transaction: t, state: s, settings: current, now: now.UTC()}
		if err := fn(e); err != nil {
			return err
		}
		if e.rotate {
			current.rotate(now)
			e.notes = append(e.notes, rotationEntry(current))
		}
		for _, entry := range e.notes {
			if err := t.audit(now, entry); err != nil {
				return err
			}
		}
		return nil
	})
}

// note audits a step. It concerns the whole network if m is nil.
func (e *edit) note(action string, m *memberRecord, detail string) {
	entry := AuditEntry{Action: action, Detail: detail}
	if m != nil {
		entry.Member, entry.Peer = m.Name, m.Peer
	}
	e.notes = append(e.notes, entry)
}

// changeMember edits the record of a member, which must exist.
func (a *Admin) changeMember(name string, fn func(*edit, *memberRecord) error) error {
	return a.state.edit(a.now(), func(e *edit) error {
		m, err := e.knownMember(name)
		if err != nil {
			return err
		}
		if err := fn(e, m); err != nil {
			return err
		}
		return e.putMember(m)
	})
}

// knownMember returns an error for an unknown name.
func (t transaction) knownMember(name string) (*memberRecord, error) {
	if m, err := t.member(name); m != nil || err != nil {
		return m, err
	}
	members, err := t.members()
	if err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, invalidf("no member is named %q; invite it first", name)
	}
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.Name
	}
	return nil, invalidf("no member is named %q; %s", name, input.Suggest(name, names))
}
