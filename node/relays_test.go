package node_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// Relays with equal credentials share a tree, so all but one of them are no root.
func TestANewcomerFindsTheRelaysThatAreNoRoots(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		since := time.Now()
		for i := range 3 {
			s.join(fmt.Sprint("relay", i), testnet.Relay())
		}
		// After an outage of the key server, a subscription that starts in the past asks every relay.
		s.stop()
		time.Sleep(time.Second)
		s.start()
		time.Sleep(20 * time.Second)
		sub := subscribe(t, s.join("alice", mayRead), everything, node.Since(since), node.Until(time.Now()))
		for _, err := range sub.Events(t.Context()) {
			t.Errorf("nothing was published, and every relay is running: %v", err)
		}
	})
}
