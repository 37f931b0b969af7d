package keyserver

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// A SchemaChange is what a new schema does to a network.
type SchemaChange struct {
	// Changes has a line for each. Without any, the network is left as it is.
	Changes []string
	// Version is the schema's after them.
	Version uint32
}

// SavedSchema returns the schema, in TOML, of the key server in a folder, or ""
// if it holds none.
func SavedSchema(dir string) (string, error) {
	if findStateFile(dir) == "" {
		return "", nil
	}
	state, err := loadState(dir)
	if err != nil {
		return "", err
	}
	return state.settings.Schema, nil
}

// errUnchanged abandons a transaction that has nothing to tell members.
var errUnchanged = errors.New("nothing changes")

// ChangeSchema replaces the schema by one, in TOML, that adds types or
// attributes or changes how long events are retained. It refuses any other
// change. It rotates, so that each epoch has one schema, and running members
// follow when they hear of it.
func (a *Admin) ChangeSchema(source string) (change SchemaChange, err error) {
	err = a.state.edit(a.now(), func(e *edit) (err error) {
		if change, err = a.grow(e.settings, source); err != nil {
			return err
		}
		if len(change.Changes) == 0 {
			return errUnchanged
		}
		e.note("schema", nil, fmt.Sprintf("version %d: %s", change.Version, strings.Join(change.Changes, "; ")))
		e.rotate = true
		return nil
	})
	if errors.Is(err, errUnchanged) {
		err = nil
	}
	return change, err
}

// CheckSchema returns what ChangeSchema would, and changes nothing.
func (a *Admin) CheckSchema(source string) (SchemaChange, error) {
	current, err := a.state.readSettings()
	if err != nil {
		return SchemaChange{}, err
	}
	return a.grow(current, source)
}

// grow puts a schema in the settings, for the generation that the caller begins.
func (a *Admin) grow(current *settings, source string) (SchemaChange, error) {
	old, err := a.state.schemaOf(current)
	if err != nil {
		return SchemaChange{}, err
	}
	next, changes, err := old.Grow(source, current.Rotations.Generation()+1, a.now())
	if err != nil {
		return SchemaChange{}, invalidError{err}
	}
	if len(changes) > 0 {
		current.Schema, current.SchemaHistory = next.Source, next.History
		current.SchemaVersion++
	}
	return SchemaChange{Changes: changes, Version: current.SchemaVersion}, nil
}

func (s *state) schemaOf(current *settings) (*schema.Schema, error) {
	loaded, err := schema.Load(current.Schema, current.SchemaHistory)
	if err != nil {
		return nil, damaged(s.store.path, err)
	}
	return loaded, nil
}
