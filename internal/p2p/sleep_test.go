package p2p

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestConnectionsFromBeforeASleepAreClosed(t *testing.T) {
	t.Parallel() // It runs in real time, which alone has a monotonic reading to be misled by.
	laptop, sleep := fixture.SettableClock(t)
	alice, err := NewHost(env.Env{Clock: laptop}, newKey(), nil, nil)
	check(t, err)
	defer alice.Close()
	bob := startHost(t, newKey(), loopbackQUIC)
	_, err = Dial(t.Context(), alice, parse(t, Addrs(bob)...))
	check(t, err)
	conn := alice.Network().ConnsToPeer(bob.ID())[0]
	sleep(time.Minute)
	eventually(t, "the connection is closed", conn.IsClosed)
}
