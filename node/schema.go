package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// A node asks whether the schema has grown before it refuses a name. These keep
// a run of mistakes from troubling the key server, and an outage from the user.
const (
	schemaCheckInterval = time.Second
	schemaCheckBurst    = 16
	schemaCheckTimeout  = 2 * time.Second
)

var errSchemaBehind = fmt.Errorf("%w: it has yet to hear of the latest schema", client.ErrUnreachable)

// space returns the latest credentials of a type that the node has accepted.
func (n *Node) space(typ string) *credentials.Space { return n.membership.Load().spaces[typ] }

// adopt makes m the membership, unless it was overtaken by one with the schema
// that the bulletin names.
func (n *Node) adopt(m *membership) {
	for {
		last, named := n.membership.Load(), n.news.Load().SchemaVersion
		if last != nil && last.raw.GetSchemaVersion() == named && m.raw.GetSchemaVersion() != named {
			return
		}
		if n.membership.CompareAndSwap(last, m) {
			signal(n.adopted)
			return
		}
	}
}

// followSchema fetches the schema that the bulletin names. Keys come with a
// bulletin, so after this the node knows the schema that they are for.
func (n *Node) followSchema(ctx context.Context) error {
	behind := func() bool { return n.membership.Load().raw.GetSchemaVersion() != n.news.Load().SchemaVersion }
	if !behind() {
		return nil
	}
	if err := n.refreshMembership(ctx); err != nil {
		return err
	}
	if behind() {
		return errSchemaBehind
	}
	return nil
}

// checkSchema asks for a change of which the node may not have heard yet.
func (n *Node) checkSchema(ctx context.Context) {
	if n.active.Err() != nil || !n.schemaChecks.Allow() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, schemaCheckTimeout)
	defer cancel()
	_ = n.refreshMembership(ctx) // Without an answer, the schema held is the latest known.
}

// underSchema runs read on a type's credentials. If the type is unknown, or read
// fails, it looks for a newer schema and tries once more. Bad values it spares.
func (n *Node) underSchema(ctx context.Context, typ string, read func(*credentials.Space) error) error {
	try := func() error {
		space, err := n.membership.Load().space(typ)
		if err != nil {
			return err
		}
		return read(space)
	}
	err := try()
	if _, badEvent := errors.AsType[*EventError](err); err == nil || badEvent && !errors.Is(err, schema.ErrUnknownAttribute) {
		return err
	}
	n.checkSchema(ctx)
	return try()
}

// checkType returns an error unless the network has a type.
func (n *Node) checkType(ctx context.Context, typ string) error {
	return n.underSchema(ctx, typ, func(*credentials.Space) error { return nil })
}
