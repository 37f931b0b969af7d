package membership

import (
	"context"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// A node asks whether the schema has grown before it refuses a name. The rate keeps a
// run of mistakes from troubling the key server, and the timeout keeps an outage of
// the key server from holding up the user's error.
const (
	schemaCheckInterval = time.Second
	schemaCheckBurst    = 16
	schemaCheckTimeout  = 2 * time.Second
)

var errSchemaBehind = fmt.Errorf("%w: it has yet to hear of the latest schema", client.ErrUnreachable)

// Space returns the latest credentials of a type that the node has accepted before.
func (m *Membership) Space(typ string) *credentials.Space { return m.Current().Spaces[typ] }

// Retention returns how long the events of a type are stored, or 0 if it is unknown.
func (m *Membership) Retention(typ string) time.Duration {
	if space := m.Space(typ); space != nil {
		return space.Type.Retain
	}
	return 0
}

// CheckSchema asks for a change of schema of which the node may not have heard yet.
func (m *Membership) CheckSchema(ctx context.Context) {
	if m.tasks.Err() != nil || !m.schemaChecks.Allow() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, schemaCheckTimeout)
	defer cancel()
	_ = m.Refresh(ctx) // Without an answer, the schema that is held is the latest known.
}

// FollowSchema fetches the schema that the bulletin names, unless the node has it. Keys
// come with a bulletin, so after this the node knows the schema that they are for.
func (m *Membership) FollowSchema(ctx context.Context) error {
	behind := func() bool { return m.Current().schemaVersion() != m.Bulletin().SchemaVersion }
	if !behind() {
		return nil
	}
	if err := m.Refresh(ctx); err != nil {
		return err
	}
	if behind() {
		return errSchemaBehind
	}
	return nil
}
