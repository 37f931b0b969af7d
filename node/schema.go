package node

import (
	"context"
	"errors"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

// Schema returns the network's schema, in TOML, as the node has it now.
func (n *Node) Schema() string { return n.membership.Current().Schema.Source }

// LatestSchema is Schema, but first asks the key server for a change of which the node
// may not have heard. It waits two seconds at most for that, and asks about once a
// second however often it is called.
func (n *Node) LatestSchema(ctx context.Context) string {
	n.membership.CheckSchema(ctx)
	return n.Schema()
}

// underSchema runs read on a type. If that fails in a way that a newer schema could
// mend, such as an unknown type or attribute, it asks for one and tries once more.
func (n *Node) underSchema(ctx context.Context, typ string, read func(*schema.Type) error) error {
	try := func() error {
		space, err := n.membership.Current().Space(typ)
		if err != nil {
			return err
		}
		return read(space.Type)
	}
	err := try()
	if err == nil {
		return nil
	}
	if _, badEvent := errors.AsType[*EventError](err); badEvent && !errors.Is(err, schema.ErrUnknownAttribute) {
		return err
	}
	n.membership.CheckSchema(ctx)
	return try()
}
