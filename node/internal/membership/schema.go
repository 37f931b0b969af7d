package membership

import (
	"context"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// A node asks whether the schema has changed before it refuses a name. The rate keeps a
// run of mistakes from troubling the key server, and the timeout keeps an outage of
// the key server from holding up the user's error.
const (
	schemaCheckInterval = time.Second
	schemaCheckBurst    = 16
	schemaCheckTimeout  = 2 * time.Second
	// valueCheckRest is how long bad values cause no check after one that got no answer.
	valueCheckRest = time.Minute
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

// CheckSchemaForValue is CheckSchema before an event is refused for one of its values. Those may come by the
// thousand, so they do not use up the checks for names, and only the first waits for a key server that is away.
func (m *Membership) CheckSchemaForValue(ctx context.Context) {
	unanswered := m.valueCheckFailed.Load()
	if m.tasks.Err() != nil || unanswered != nil && m.tasks.Clock.Since(*unanswered) < valueCheckRest || !m.valueChecks.Allow() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, schemaCheckTimeout)
	defer cancel()
	if m.Refresh(ctx) != nil {
		m.valueCheckFailed.Store(new(m.tasks.Clock.Now()))
	}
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
