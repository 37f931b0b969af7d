// Package edit changes who may do what. Each exported method of an [Edit] is one change, such as an invite or a
// revocation, and knows what to audit and whether the keys must be rotated. Any number of them can share one
// transaction, and then one rotation.
package edit

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// ErrUnchanged may be returned to Apply to abandon an edit that has nothing to tell members. Apply then returns nil.
var ErrUnchanged = errors.New("nothing changes")

// An Edit is a transaction that changes who may do what. It is valid only during the call of Apply that made it.
type Edit struct {
	tx       store.Tx
	settings *policy.Settings
	now      time.Time
	actor    Actor
	// parsed is the schema that was last parsed.
	parsed *schema.Schema
	// blame may add to an error where the grant with an id was asked for. holder is empty for a rule.
	blame func(holder string, id uint64, err error) error
	// rotate is set by a step after which the keys in use give too much or too little.
	rotate bool
	// grantedTo has the members that a step may have given more to read. grantedToAll is set if that may be any.
	grantedTo    []*policy.Member
	grantedToAll bool
	// entries go into the audit log when the edit ends.
	entries []store.AuditEntry
}

// Apply runs fn, rotates the keys if any of its steps needs that, updates the lists of patterns, and audits it all, in a
// single transaction.
func Apply(db *store.DB, now time.Time, fn func(*Edit) error) error {
	return unlessUnchanged(db.Change(now, func(t store.Tx, settings *policy.Settings) error { return run(t, settings, now, fn) }))
}

// Try returns what Apply would, and changes nothing. It works on a replica too.
func Try(db *store.DB, now time.Time, fn func(*Edit) error) error {
	return unlessUnchanged(db.UpdateLocal(func(t store.Tx) error {
		settings, err := t.Settings()
		if err != nil {
			return err
		}
		return cmp.Or(run(t, settings, now, fn), ErrUnchanged) // Any error undoes the transaction.
	}))
}

func unlessUnchanged(err error) error {
	if errors.Is(err, ErrUnchanged) {
		return nil
	}
	return err
}

func run(t store.Tx, settings *policy.Settings, now time.Time, fn func(*Edit) error) error {
	e := &Edit{tx: t, settings: settings, now: now.UTC(), actor: Actor{Name: store.ServerActor}}
	e.blame = func(_ string, _ uint64, err error) error { return err }
	generation := settings.Rotations.Generation()
	if settings.FEASE(generation) {
		e.recallCuts()
	}
	if err := fn(e); err != nil {
		return err
	}
	// The first edit after an upgrade begins the first generation with locks by grant.
	if e.rotate || settings.FEASE(settings.Rotations.Generation()) {
		settings.Rotate(now)
		e.auditRotation()
	}
	if err := e.updateLists(settings.Rotations.Generation() != generation); err != nil {
		return err
	}
	for i, entry := range e.entries {
		e.noteCut(entry, e.now)
		e.entries[i].Actor = e.actor.Name
	}
	return t.Audit(now, e.entries...)
}

// Entries returns what the steps so far add to the audit log, beside any rotation. The caller must not change it.
func (e *Edit) Entries() []store.AuditEntry { return e.entries }

// Tx returns the edit's transaction, for a caller that must read before it decides what to change.
func (e *Edit) Tx() store.Tx { return e.tx }

// currentSchema parses the schema only once, unless a step changes it.
func (e *Edit) currentSchema() (_ *schema.Schema, err error) {
	if e.parsed == nil || e.parsed.Source != e.settings.Schema || !proto.Equal(e.parsed.History, e.settings.SchemaHistory) {
		e.parsed, err = e.tx.Schema(e.settings)
	}
	return e.parsed, err
}

// Rotate voids all keys issued so far, when the edit ends.
func (e *Edit) Rotate() { e.rotate = true }

// Rotates reports whether the steps so far call for a rotation.
func (e *Edit) Rotates() bool { return e.rotate }

// rotateForLoss is called when a member loses something, or a rule does if m is nil. It rotates, unless m is a member
// that holds no keys in force.
func (e *Edit) rotateForLoss(m *policy.Member) {
	e.rotate = e.rotate || m == nil || m.Status(e.now) == policy.Joined
}

// audit adds an entry about a member, or about the whole network if m is nil.
func (e *Edit) audit(action string, m *policy.Member, detail string) {
	entry := store.AuditEntry{Action: action, Detail: detail}
	if m != nil {
		entry.Member, entry.Peer = m.Name, m.Peer
	}
	e.entries = append(e.entries, entry)
}

func (e *Edit) auditRotation() {
	e.audit("rotate", nil, fmt.Sprint("to generation ", e.settings.Rotations.Generation()))
}

// changeMember has fn alter the record of a member, which must exist, and stores the result.
func (e *Edit) changeMember(name string, fn func(*policy.Member) error) error {
	m, err := e.knownMember(name)
	if err != nil {
		return err
	}
	if err := fn(m); err != nil {
		return err
	}
	return e.putMember(m)
}

// checkEditable refuses to give grants or attributes to a member that is revoked, or that is a partner's.
func checkEditable(m *policy.Member) error {
	switch {
	case m.Partner != "":
		return fault.Invalidf("%q has the attributes that %s asserts, and the grants that rules give; "+
			"use `hedgerow keyserver grant --if`, where '%s = %[2]q' alone grants to every member of %[2]s, "+
			"and a further comparison narrows that", m.Name, m.Partner, policy.PartnerAttribute)
	case !m.Revoked.IsZero():
		return errRevoked(m)
	}
	return nil
}

func errRevoked(m *policy.Member) error {
	return fault.Invalidf(
		"%q was revoked at %s; give the name to a new device with `hedgerow keyserver invite --replace`",
		m.Name, m.Revoked.Format(time.RFC3339))
}
