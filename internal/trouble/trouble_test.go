package trouble

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// expect checks that there is one trouble for each of want, whose words and cure begin so.
func expect(t *testing.T, got []report.Trouble, want ...string) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("got %q, want %q", got, want)
		return
	}
	for i, trouble := range got {
		what, cure, _ := strings.Cut(want[i], " | ")
		if !strings.HasPrefix(trouble.What, what) || !strings.HasPrefix(trouble.Cure, cure) || trouble.Cure == "" {
			t.Errorf("got %q, want %q", trouble, want[i])
		}
	}
}

func TestLagIsWarnedOfWellBeforeEventsAreLost(t *testing.T) {
	const hour, week = 3600, 7 * 24 * 3600
	of := func(d report.DurableStatus) []report.Trouble {
		d.Name, d.RetainSeconds = "d", week
		return InStatus(report.Status{Durable: []report.DurableStatus{d}}, time.Now())
	}
	expect(t, of(report.DurableStatus{BehindSeconds: 30 * hour, Waiting: api.WaitingForAck}))
	expect(t, of(report.DurableStatus{BehindSeconds: 96 * hour}),
		"durable d is 4d0h behind, and events are kept for 7d0h | have it catch up within 3d0h")
	expect(t, of(report.DurableStatus{BehindSeconds: week}), "durable d is 7d0h behind, and may be losing events | run it")
	expect(t, of(report.DurableStatus{Waiting: "dead letters"}), "durable d takes no events while it is waiting for dead letters")
}

func TestOpenGapsHaveAnotherCureThanFinalOnes(t *testing.T) {
	of := func(s report.SubscriptionStatus) []report.Trouble {
		s.Type, s.Filter = "quakes", "mag > 4"
		return InStatus(report.Status{Subscriptions: []report.SubscriptionStatus{s}}, time.Now())
	}
	expect(t, of(report.SubscriptionStatus{Delivered: 5}))
	// A durable name brings open gaps from its earlier runs, which this subscription has not reported.
	expect(t, of(report.SubscriptionStatus{OpenGaps: 2}), "quakes: mag > 4 has 2 open gaps | start the publisher")
	expect(t, of(report.SubscriptionStatus{Gaps: 2, Late: 1}), "quakes: mag > 4 has had gaps (2; 1 event came late) | the subscriber has been told")
}

func TestATopologyWarnsOnlyOfOpenAndRecentGaps(t *testing.T) {
	status := report.Status{Subscriptions: []report.SubscriptionStatus{
		{Type: "old", Gaps: 9}, {Type: "recent", Gaps: 1}, {Type: "open", OpenGaps: 1}, {Type: "open", Filter: "x", OpenGaps: 2}, {Type: "open"},
	}}
	history := report.History{Intervals: []report.Interval{{Type: "recent", Gaps: 1}, {Type: "open", Gaps: 3}, {Type: "old"}, {Type: "recent"}}}
	expect(t, InTopology(status, Calls{}, history), "a subscription to open has open gaps", "a subscription to recent has had gaps")
}

func TestKeysAreATroubleOnlyIfTheyCannotBeRenewed(t *testing.T) {
	now := time.Now()
	status := report.Status{KeysUntil: now.Add(time.Minute)}
	up := report.KeyServer{Addr: "up", Listed: true, Answered: true}
	down := report.KeyServer{Addr: "down", Listed: true, Err: errors.New("refused")}
	bootstrapPeer := report.KeyServer{Addr: "peer", Err: errors.New("no key server")}
	wrongClock := report.KeyServer{Addr: "late", Listed: true, Answered: true, Err: errors.New("clock")}
	with := func(servers ...report.KeyServer) []report.Trouble {
		return InTopology(status, Calls{KeyServers: servers}, report.History{To: now})
	}
	expect(t, with(up, bootstrapPeer))
	expect(t, with(up, down), "the key server at down does not answer | start it")
	expect(t, with(down, bootstrapPeer), "the key server at down does not answer", "its keys run out at")
	expect(t, with(wrongClock), "this machine's clock | set the clock", "its keys run out at")

	status.Waiting = []string{"the key server, to renew keys"}
	expect(t, InStatus(status, now), "its keys run out at", "waiting for the key server")
	expect(t, InStatus(status, now.Add(time.Hour)), "its keys ran out at", "waiting for the key server")
}

func TestEachSilentMemberIsListedOnceByItsGravestRole(t *testing.T) {
	calls := Calls{Relays: []report.Relay{{Name: "hub"}, {Name: "spare", Answered: true}}}
	for _, name := range []string{"hub", "ann", "ann"} {
		calls.Trees.AddSeat("quakes", "mag", report.Seat{Name: name, Unreachable: true})
	}
	calls.Trees.AddSeat("quakes", "mag", report.Seat{Name: "bob"})
	calls.Trees.AddPublisher(report.Publisher{Type: "quakes", Name: "sensor", Unreachable: true})
	expect(t, InTopology(report.Status{}, calls, report.History{}),
		"the relay hub does not answer", "the publisher sensor does not answer", "ann does not answer")
}

func TestALongListIsShortened(t *testing.T) {
	var l list
	for i := range maxListed + 7 {
		l.addIf(true, "cure", "trouble %d", i)
	}
	expect(t, Shorten(l)[maxListed-1:], fmt.Sprint("trouble ", maxListed-1), "and 7 more")
}
