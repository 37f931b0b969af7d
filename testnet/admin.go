package testnet

import (
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// Admin returns the network's administrator, for all that has no method here.
func (n *Network) Admin() *keyserver.Admin { return n.admin }

// Grant adds to a member's grants, or fails the test. Like the other changes, it
// returns before running nodes have heard of it.
func (n *Network) Grant(name string, grants ...Grant) {
	n.t.Helper()
	n.must("granting to "+name, n.admin.Grant(name, gather(grants)))
}

// GrantIf grants to every member whose attributes meet a condition, or fails the test.
func (n *Network) GrantIf(condition string, grants ...Grant) {
	n.t.Helper()
	n.must("granting if "+condition, n.admin.GrantIf(condition, gather(grants)))
}

// Revoke ends a membership and rotates the keys, or fails the test.
func (n *Network) Revoke(name string) {
	n.t.Helper()
	n.must("revoking "+name, n.admin.Revoke(name))
}

// Rotate voids all keys issued so far, or fails the test.
func (n *Network) Rotate() {
	n.t.Helper()
	n.must("rotating", n.admin.Rotate())
}

func (n *Network) must(doing string, err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("testnet: %s: %v", doing, err)
	}
}
