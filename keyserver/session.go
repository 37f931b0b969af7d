package keyserver

import (
	"cmp"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A session runs commands on a state folder, for its operator or for one administrator.
type session struct {
	folder *store.Folder
	now    func() time.Time
	// name is the actor's in the audit log.
	name string
	// device is empty unless the actor is an administrator. reach is then that of the command which it has sent.
	device peer.ID
	reach  reach
	limits *admission.Limits
}

// scope returns the actor's, which is nil for the operator. It is read in the transaction that acts on it, so that an
// administrator which is revoked meanwhile gets nothing done.
func (s *session) scope(t store.Tx) (*policy.Scope, error) {
	if s.device == "" {
		return nil, nil
	}
	m, err := t.Member(s.name)
	if m == nil {
		return nil, cmp.Or(err, fault.ErrNotMember)
	}
	scope, err := m.AdminScope(s.device)
	if scope != nil && s.reach == wholeNetwork {
		return nil, scope.Refuse("it can only list, invite, replace and revoke its members, and set their attributes")
	}
	return scope, err
}

// apply makes one change, in a transaction of its own.
func (s *session) apply(change func(*edit.Edit) error) error {
	return edit.Apply(s.folder.DB, s.now(), s.asActor(func(e *edit.Edit) error {
		if err := change(e); err != nil || !e.Scoped() {
			return err
		}
		return s.limits.AdmitScoped(s.device, len(e.Entries()), e.Rotates())
	}))
}

// try returns what apply would, and changes nothing.
func (s *session) try(change func(*edit.Edit) error) error {
	return edit.Try(s.folder.DB, s.now(), s.asActor(change))
}

func (s *session) asActor(change func(*edit.Edit) error) func(*edit.Edit) error {
	return func(e *edit.Edit) error {
		scope, err := s.scope(e.Tx())
		if err != nil {
			return err
		}
		e.As(edit.Actor{Name: s.name, Scope: scope})
		return change(e)
	}
}

// A view is what one transaction shows the actor.
type view struct {
	store.Tx
	scope    *policy.Scope
	settings *policy.Settings
	rules    []policy.Rule
}

// Members returns those within the actor's scope.
func (v view) Members() ([]*policy.Member, error) {
	members, err := v.Tx.Members()
	return v.scope.Members(members), err
}

// read runs a transaction that only reads.
func (s *session) read(fn func(view) error) error {
	return s.folder.DB.View(func(t store.Tx) (err error) {
		v := view{Tx: t}
		if v.scope, err = s.scope(t); err != nil {
			return err
		}
		if v.settings, err = t.Settings(); err != nil {
			return err
		}
		if v.rules, err = t.Rules(v.settings); err != nil {
			return err
		}
		return fn(v)
	})
}
