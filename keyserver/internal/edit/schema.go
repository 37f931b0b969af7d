package edit

import (
	"fmt"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// ChangeSchema replaces the schema by another, in TOML, and retires what is named. It returns a line for each change,
// and the schema's version after them. If there are changes it rotates, so that each epoch has one schema.
func (e *Edit) ChangeSchema(source string, retire ...string) (changes []string, version uint32, err error) {
	var change succession
	if change.old, err = e.currentSchema(); err != nil {
		return nil, 0, err
	}
	// The schema takes effect with the generation that begins when the edit ends.
	change.next, changes, err = change.old.Change(source, e.settings.Rotations.Generation()+1, e.now, retire...)
	switch {
	case err != nil:
		return nil, 0, fault.Invalid(err)
	case len(changes) == 0:
		return nil, e.settings.SchemaVersion, nil
	}
	members, err := e.tx.Members()
	if err != nil {
		return nil, 0, err
	}
	dormant, err := change.check(e.settings.Rules, members, e.now)
	if err != nil {
		return nil, 0, err
	}
	if dormant > 0 {
		changes = append(changes,
			fmt.Sprintf("remove the grants of revoked members and expired invites whose meaning would change (%d)", dormant))
	}
	e.settings.Schema, e.settings.SchemaHistory = change.next.Source, change.next.History
	e.settings.SchemaVersion++
	e.audit("schema", nil, fmt.Sprintf("version %d: %s", e.settings.SchemaVersion, strings.Join(changes, "; ")))
	e.rotate, e.grantedToAll = true, true // The same grants may need other patterns.
	// Only grants that are not in force are left to drop. They must not come back with another meaning.
	if err := e.dropAltered(change); err != nil {
		return nil, 0, err
	}
	return changes, e.settings.SchemaVersion, e.checkValuesFit(members...)
}
