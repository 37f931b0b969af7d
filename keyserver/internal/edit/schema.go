package edit

import (
	"fmt"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// ChangeSchema replaces the schema by a grown one, in TOML. It returns a line for each change, and the schema's
// version after them. If there are changes it rotates, so that each epoch has one schema.
func (e *Edit) ChangeSchema(source string) (changes []string, version uint32, err error) {
	changes, err = growSchema(e.tx, e.settings, source, e.now)
	if err != nil {
		return nil, 0, err
	}
	if len(changes) > 0 {
		e.audit("schema", nil, fmt.Sprintf("version %d: %s", e.settings.SchemaVersion, strings.Join(changes, "; ")))
		e.rotate, e.grantedToAll = true, true // The same grants may need other patterns.
	}
	return changes, e.settings.SchemaVersion, nil
}

// PreviewSchema returns what ChangeSchema would, and stores nothing.
func PreviewSchema(t store.Tx, source string, now time.Time) (changes []string, version uint32, err error) {
	settings, err := t.Settings()
	if err != nil {
		return nil, 0, err
	}
	changes, err = growSchema(t, settings, source, now)
	if err != nil {
		return nil, 0, err
	}
	return changes, settings.SchemaVersion, nil
}

// growSchema puts a schema in the settings. It takes effect with the next generation, which the caller must begin.
func growSchema(t store.Tx, settings *policy.Settings, source string, now time.Time) (changes []string, err error) {
	old, err := t.Schema(settings)
	if err != nil {
		return nil, err
	}
	next, changes, err := old.Grow(source, settings.Rotations.Generation()+1, now)
	if err != nil {
		return nil, fault.Invalid(err)
	}
	if len(changes) > 0 {
		settings.Schema, settings.SchemaHistory = next.Source, next.History
		settings.SchemaVersion++
	}
	return changes, nil
}
