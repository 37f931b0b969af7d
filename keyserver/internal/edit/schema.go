package edit

import (
	"fmt"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// ChangeSchema replaces the schema by another, in TOML, and retires what is named. It returns a line for each change,
// and the schema's version after them. If there are changes it rotates, so that each epoch has one schema.
func (e *Edit) ChangeSchema(source string, retire ...string) (changes []string, version uint32, err error) {
	change, changes, err := changeSchema(e.tx, e.settings, source, e.now, retire)
	if err != nil {
		return nil, 0, err
	}
	if len(changes) > 0 {
		e.audit("schema", nil, fmt.Sprintf("version %d: %s", e.settings.SchemaVersion, strings.Join(changes, "; ")))
		e.rotate, e.grantedToAll = true, true // The same grants may need other patterns.
		// Only grants that are not in force are left to drop. They must not come back with another meaning.
		err = e.dropAltered(change)
	}
	return changes, e.settings.SchemaVersion, err
}

// PreviewSchema returns what ChangeSchema would, and stores nothing.
func PreviewSchema(t store.Tx, source string, now time.Time, retire ...string) (changes []string, version uint32, err error) {
	settings, err := t.Settings()
	if err != nil {
		return nil, 0, err
	}
	_, changes, err = changeSchema(t, settings, source, now, retire)
	if err != nil {
		return nil, 0, err
	}
	return changes, settings.SchemaVersion, nil
}

// changeSchema puts a schema in the settings. It takes effect with the next generation, which the caller must begin.
func changeSchema(
	t store.Tx, settings *policy.Settings, source string, now time.Time, retire []string,
) (change succession, changes []string, err error) {
	change.old, err = t.Schema(settings)
	if err != nil {
		return change, nil, err
	}
	change.next, changes, err = change.old.Change(source, settings.Rotations.Generation()+1, now, retire...)
	if err != nil {
		return change, nil, fault.Invalid(err)
	}
	if len(changes) == 0 {
		return change, nil, nil
	}
	members, err := t.Members()
	if err != nil {
		return change, nil, err
	}
	dormant, err := change.check(settings.Rules, members, now)
	if err != nil {
		return change, nil, err
	}
	if dormant > 0 {
		changes = append(changes,
			fmt.Sprintf("remove the grants of revoked members and expired invites whose meaning would change (%d)", dormant))
	}
	settings.Schema, settings.SchemaHistory = change.next.Source, change.next.History
	settings.SchemaVersion++
	return change, changes, nil
}
