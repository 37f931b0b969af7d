package keyserver

import (
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A SchemaChange is what a new schema does to a network.
type SchemaChange struct {
	// Changes has a line for each change. If there are none, the network is left as it is.
	Changes []string
	// Version is that of the schema after the changes.
	Version uint32
}

// SavedSchema returns the schema, in TOML, of the key server in a folder, or ""
// if it holds none.
func SavedSchema(dir string) (string, error) {
	if store.FindStateFile(dir) == "" {
		return "", nil
	}
	folder, err := store.Open(dir)
	if err != nil {
		return "", err
	}
	return folder.Initial.Schema, nil
}

// ChangeSchema replaces the schema by another, in TOML. Each type or attribute that this leaves out must be named in
// retire: as TYPE, as TYPE.ATTRIBUTE or, if that is unambiguous, as ATTRIBUTE. A change that would alter the meaning of
// a grant, an open invite or a rule gives ErrInvalid, which names them.
//
// It rotates, so that each epoch has one schema, and running members follow when they hear of it.
func (a *Admin) ChangeSchema(source string, retire ...string) (SchemaChange, error) {
	return schemaCommand.call(a, schemaRequest{Source: source, Retire: retire})
}

// CheckSchema returns what ChangeSchema would, and changes nothing.
func (a *Admin) CheckSchema(source string, retire ...string) (SchemaChange, error) {
	return schemaCommand.call(a, schemaRequest{Source: source, Retire: retire, DryRun: true})
}

type schemaRequest struct {
	Source string
	Retire []string
	DryRun bool
}

func (s *session) changeSchema(r schemaRequest) (change SchemaChange, err error) {
	run := s.apply
	if r.DryRun {
		run = s.try
	}
	err = run(func(e *edit.Edit) (err error) {
		change.Changes, change.Version, err = e.ChangeSchema(r.Source, r.Retire...)
		if err == nil && len(change.Changes) == 0 {
			return edit.ErrUnchanged
		}
		return err
	})
	return change, err
}
