package node_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func TestAttributeKeysAreFetchedAheadOfAnOutage(t *testing.T) {
	simulateWith(t, keyserver.InitOptions{Epoch: shortEpoch, Prefetch: 3 * shortEpoch}, func(t *testing.T, s *site) {
		pub, doctorNode := newSource(t, s.join("pub", mayWrite)), s.join("doctor", mayRead, aDoctor)
		doctor := listen(t, doctorNode, everything)
		pub.sendWith(1, forDoctors)
		doctor.getsInOrder(pub.sent)
		eventually(t, func() error {
			if until := doctorNode.AttributeKeysUntil(); time.Until(until) < 2*shortEpoch {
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
	})
}
