package node_test

import (
	"fmt"
	"testing"
	"time"
)

func TestAStreamCrossesRotations(t *testing.T) {
	t.Parallel()
	site := newSite(t, time.Hour).start()
	var subs []*sink
	for i, in := range []interest{everything, levelsFrom(4, 8), levelsFrom(4, 6)} {
		subs = append(subs, listen(t, site.open(site.invite(fmt.Sprint("reader", i), mayRead)), in))
	}
	pub := newSource(t, site.open(site.invite("bob", mayWrite)))
	for feeds := 1; feeds <= 3; feeds++ {
		pub.sendUntil(func() bool { return subs[0].feedCount() >= feeds })
		check(t, site.Rotate())
	}
	sent := pub.finish()
	for _, sub := range subs {
		sub.getsInOrder(sent)
	}
}
