package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// Locking says how events are locked to a grant to subscribe.
type Locking struct {
	// Type is the grant's.
	Type string
	// Written names the attributes whose values in the grant the type's publishers see. They see the ends of its ranges
	// in any case.
	Written []string
	// From is since when events have been locked to the grant. No Since can open all of what came before. It is zero if
	// that is so for all that is retained.
	From time.Time
}

// Locking describes a grant to subscribe that a member or a rule has been given. It is written as in [Grants].
func (a *Admin) Locking(grant string) (Locking, error) { return lockingCommand.call(a, grant) }

func (s *session) locking(grant string) (locking Locking, err error) {
	err = s.read(func(v view) error {
		types, err := v.Schema(v.settings)
		if err != nil {
			return err
		}
		parsed, err := credentials.ParseTemplate(types, grant)
		if err != nil {
			return fault.Invalid(err)
		}
		locks, err := locksOf(v.Tx, v.settings, parsed.Type)
		if err != nil {
			return err
		}
		locking = Locking{Type: parsed.Type.Name}
		// What a rule gives depends on each member's values, so made-up ones stand in for those.
		sample := credentials.Grant{Type: parsed.Type, Filter: parsed.Filter.Samples()[0]}
		locking.Written = locks.List.Written(locks.Space, sample)
		locking.From = locks.ListedFrom(sample.Filter, []credentials.Grant{sample}, v.settings.Oldest(parsed.Type, s.now()))
		return nil
	})
	return locking, err
}

func locksOf(t store.Tx, settings *policy.Settings, typ *schema.Type) (policy.Locks, error) {
	stored, err := t.Patterns(typ.Name)
	return policy.Locks{
		Settings: settings, Space: credentials.NewSpace(settings.Network, typ),
		List: credentials.NewList(stored, settings.Rotations.Generation()),
	}, err
}
