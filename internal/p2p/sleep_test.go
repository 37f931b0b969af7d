package p2p

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestConnectionsFromBeforeASleepAreClosed(t *testing.T) {
	sleep := fixture.WallClockStep(t)
	alice, bob := startMember(t, newKey(), loopbackQUIC), startMember(t, newKey(), loopbackQUIC)
	alice.greet(t, bob)
	conn := alice.Network().ConnsToPeer(bob.ID())[0]
	sleep(time.Minute)
	eventually(t, "the connection is closed", conn.IsClosed)
}
