package issuer_test

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
)

// The key comes from how circl reads randomness. If an upgrade changes that,
// stored events become unreadable, and publishers keep a public key that no
// member's key fits.
func TestTheAttributeMasterKeyNeverChanges(t *testing.T) {
	const want = "2fce3b6e4a7d10a7590ee04ba751366e357d4a708b980ae5d61cf6a6f68d612a"
	if got := fmt.Sprintf("%x", sha256.Sum256(issuer.New([32]byte{1}).Attributes().Public())); got != want {
		t.Errorf("the public key has the hash %s, want %s", got, want)
	}
}
