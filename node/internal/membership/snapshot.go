package membership

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// A Snapshot is one answer of the key server about this member. It is immutable.
type Snapshot struct {
	Authority *cert.Authority
	// Statement is what the member shows others to prove who it is.
	Statement *cert.Member
	Calendar  credentials.Calendar
	Schema    *schema.Schema
	// Spaces has the credentials of each type in the schema, and of any type that an
	// earlier snapshot had: a restored key server may have lost one that is in use here.
	Spaces map[string]*credentials.Space

	raw *wire.Membership
}

// newSnapshot verifies raw, which may come from an earlier authority than the one in force. It shares what has not
// changed with previous, which may be nil.
func newSnapshot(raw *wire.Membership, authority *cert.Authority, previous *Snapshot) (*Snapshot, error) {
	s := &Snapshot{
		Authority: authority, Calendar: credentials.Calendar{Length: time.Duration(raw.GetEpochMs()) * time.Millisecond}, raw: raw,
	}
	if s.Calendar.Length <= 0 {
		return nil, errors.New("the membership has no epoch length")
	}
	var err error
	if s.Statement, err = authority.PastMember(raw.GetStatement(), time.Time{}); err != nil {
		return nil, fmt.Errorf("the identity statement: %w", err)
	}
	if previous != nil && previous.Schema.Source == raw.GetSchema() &&
		proto.Equal(previous.Schema.History, raw.GetSchemaHistory()) {
		s.Schema, s.Spaces = previous.Schema, previous.Spaces
		return s, nil
	}
	if s.Schema, err = schema.Load(raw.GetSchema(), raw.GetSchemaHistory()); err != nil {
		return nil, fmt.Errorf("the network's schema: %w", err)
	}
	s.Spaces = map[string]*credentials.Space{}
	if previous != nil {
		maps.Copy(s.Spaces, previous.Spaces)
	}
	for _, t := range s.Schema.Types {
		s.Spaces[t.Name] = credentials.NewSpace(s.Authority.Network(), t)
	}
	return s, nil
}

// Saved returns the snapshot that the node in a folder last had.
func Saved(dir string, s *store.Store) (*Snapshot, error) {
	home, raw, err := s.Membership()
	switch {
	case err != nil:
		return nil, err
	case home == nil:
		return nil, NotJoined(dir)
	}
	succession, err := cert.ReadSuccession(raw.GetAuthority(), raw.GetSuccession())
	if err != nil {
		return nil, err
	}
	return newSnapshot(raw, succession.Authority(), nil)
}

func (s *Snapshot) schemaVersion() uint32 { return s.raw.GetSchemaVersion() }

// Space returns the credentials of a type that a user has named, or an ErrInvalid.
func (s *Snapshot) Space(typ string) (*credentials.Space, error) {
	if _, err := s.Schema.Type(typ); err != nil {
		return nil, errkind.Invalidf("%w", err)
	}
	return s.Spaces[typ], nil
}

// Grants returns what the member may subscribe to and publish.
func (s *Snapshot) Grants() (subscribe, publish []string) {
	return slices.Clone(s.raw.GetSubscribeGrants()), slices.Clone(s.raw.GetPublishGrants())
}

// Allowances returns the audiences that the member was in.
func (s *Snapshot) Allowances() *wire.Allowances { return s.raw.GetAllowances() }
