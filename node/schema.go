package node

import (
	"context"
	"errors"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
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

// RetiredTypes names the types that Schema has no more. They cannot be published, but their retained events can be read.
func (n *Node) RetiredTypes() (names []string) {
	for _, t := range n.membership.Current().Schema.Types {
		if t.Retired {
			names = append(names, t.Name)
		}
	}
	return names
}

// checkPublishable refuses a type that is retired.
func checkPublishable(t *schema.Type) error {
	if t.Retired {
		return errkind.Invalidf("%w", schema.RetiredError(t.Name))
	}
	return nil
}

// underSchema runs read on a type. If that fails in a way that a newer schema could
// mend, such as an unknown name or a bad value, it asks for one and tries once more.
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
	switch bad, badEvent := errors.AsType[*EventError](err); {
	case !badEvent, errors.Is(err, schema.ErrUnknownAttribute):
		n.membership.CheckSchema(ctx)
	case bad.Field != "":
		n.membership.CheckSchemaForValue(ctx)
	default:
		return err
	}
	return try()
}
