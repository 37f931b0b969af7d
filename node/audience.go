package node

import (
	"context"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// AddToAudience lets a member read what this node publishes of a type with the
// Audience option, from now on and within that member's grants.
//
// It pins the peer and key that the key server has under the name. Only the
// fingerprint, got from the member itself, shows that the key server told the
// truth: pass it, or else compare the one returned. A key that is not its
// peer's, not the one expected or not the one pinned before gives ErrDenied.
func (n *Node) AddToAudience(ctx context.Context, typ, name, fingerprint string) (report.AudienceMember, error) {
	return n.audiences.Add(ctx, typ, name, fingerprint)
}

// RemoveFromAudience keeps a member from all that is sealed after it returns.
// It does not need the key server.
func (n *Node) RemoveFromAudience(ctx context.Context, typ, name string) error {
	return n.audiences.Remove(ctx, typ, name)
}

// ListAudience returns the members that this node allows for a type, by name.
func (n *Node) ListAudience(typ string) ([]report.AudienceMember, error) {
	if _, err := n.membership.Current().Space(typ); err != nil {
		return nil, err
	}
	return n.audiences.Members(typ), nil
}

// AllowedBy asks the key server which publishers have this member in an
// audience. Status gives the last answer, which each renewal also brings.
func (n *Node) AllowedBy(ctx context.Context) ([]report.Allowance, error) {
	return n.audiences.AllowedBy(ctx)
}
