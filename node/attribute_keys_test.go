//go:build !race

// Under the race detector an attribute key takes about as long as these epochs.

package node_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func TestAttributeKeysAreFetchedAheadOfAnOutage(t *testing.T) {
	t.Parallel()
	const epoch = 4 * time.Second
	s := newSiteWith(t, keyserver.InitOptions{Schema: smallSchema, Epoch: epoch, Prefetch: 3 * epoch}).start()
	pub, doctorNode := newSource(t, s.open(s.invite("pub", mayWrite))), s.open(s.invite("doctor", mayRead, aDoctor))
	doctor := listen(t, doctorNode, everything)
	pub.sendWith(1, forDoctors)
	doctor.getsInOrder(pub.sent)
	eventually(t, func() error {
		if until := doctorNode.AttributeKeysUntil(); time.Until(until) < 2*epoch {
			return fmt.Errorf("the keys last until %s", until)
		}
		return nil
	})
	s.stop()
	down := pub.node.Status().Epoch
	eventually(t, func() error {
		if pub.node.Status().Epoch == down {
			return errors.New("the epoch has not turned")
		}
		return nil
	})
	pub.sendWith(1, forDoctors)
	doctor.getsInOrder(pub.sent)
}
