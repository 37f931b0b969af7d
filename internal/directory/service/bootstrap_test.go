package service

import (
	"testing"

	ma "github.com/multiformats/go-multiaddr"
)

func TestANewBootstrapPeerIsGivenTheRecordsAndOutlastsTheFirst(t *testing.T) {
	n := newNetwork(t)
	first, second := n.start("first"), n.start("second")
	ann := n.start("ann", first)
	ann.put(ann.root(0))
	ann.SetBootstrap([][]ma.Multiaddr{first.dialAddrs(), second.dialAddrs()})
	n.eventually("ann counts on the second", func() bool { return ann.bootstrapPeers()[1].failure() == nil })
	ann.put(ann.root(1))
	if !second.sees(ann, 0) || !second.sees(ann, 1) || !first.sees(ann, 1) {
		t.Fatal("a put returned before both bootstrap peers had all of ann's roots")
	}

	first.stop()
	// Ann's root is news to bob only if no reply comes before his claim.
	bob := n.member("bob")
	second.mu.Lock()
	claim := bob.start(Config{}, first, second).BeginRoot(bob.root(0), true)
	second.mu.Unlock()
	if contested, err := claim.Wait(n.ctx); err != nil || !contested {
		t.Errorf("bob did not see ann's root: %v", err)
	}
}

func TestSourcesTradeRecordsButDoNotWaitForEachOther(t *testing.T) {
	n := newNetwork(t)
	first, ann := n.start("first"), n.member("ann")
	ann.start(Config{}, first).put(ann.root(0))
	ann.stop()
	second := n.member("second").start(Config{Source: true}, first)
	n.eventually("the second has what gossip no longer carries", func() bool { return second.sees(ann, 0) })
	first.stop()
	second.put(second.root(0))
}
