package survey

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type testMember struct {
	gate  *p2p.Gate
	drops drops.Counter
	asked atomic.Int32
}

// newNetwork returns a function that starts members. Just "observer" is one.
func newNetwork(t *testing.T) func(name string) *testMember {
	t.Parallel()
	n := fixture.New(t, "[types.quakes.attributes]\nnet = { type = \"string\" }")
	return func(name string) *testMember {
		identity := n.Member(name)
		statement := identity.Statement(n.Epoch(time.Now()), func(s *wire.Statement) { s.Observer = name == "observer" })
		h, err := p2p.NewHost(env.Env{}, identity.Key, p2p.DefaultListen(nil), nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { h.Close() })
		m := new(testMember)
		m.gate = p2p.NewGate(env.Env{}, h, n.Authority, func() *wire.Signed { return statement }, &m.drops)
		t.Cleanup(m.gate.Close)
		return m
	}
}

func neighbours(members ...*testMember) (all []*wire.Neighbour) {
	for _, m := range members {
		all = append(all, &wire.Neighbour{Peer: []byte(m.gate.Host().ID()), Contact: m.gate.Contact()})
	}
	return all
}

func (m *testMember) shares(children ...*testMember) *testMember {
	Answer(m.gate, &m.drops, func() []*wire.SharedSeat {
		m.asked.Add(1)
		return []*wire.SharedSeat{{Type: "quakes", Children: neighbours(children...)}}
	})
	return m
}

func (m *testMember) crawl(t *testing.T, roots ...*testMember) Result {
	return NewCrawler(m.gate, &m.drops).Crawl(t.Context(), neighbours(roots...), true)
}

func sharers(result Result) string {
	var names []string
	for _, report := range result.Reports {
		if len(report.Seats) > 0 {
			names = append(names, report.Member.Name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestCrawlGoesOnlyThroughThoseWhoShare(t *testing.T) {
	start := newNetwork(t)
	root, private, dead := start("root"), start("private"), start("dead")
	Answer(private.gate, &private.drops, nil)
	root.shares(private, dead, start("child").shares(start("leaf").shares(root)))
	dead.gate.Close()

	result := start("observer").crawl(t, root)
	if got := sharers(result); got != "child leaf root" || len(result.Reports) != 4 || result.Partial {
		t.Errorf("links came from %q, in %+v", got, result)
	}
	if len(result.Unreachable) != 1 || !result.Unreachable[dead.gate.Host().ID()] {
		t.Errorf("unreachable are %v", result.Unreachable)
	}
}

func TestAnyMemberMayCallAndLearnsNoLinks(t *testing.T) {
	start := newNetwork(t)
	root, dead, caller := start("root").shares(start("child")), start("dead"), start("caller")
	dead.gate.Close()
	result := NewCrawler(caller.gate, &caller.drops).Crawl(t.Context(), neighbours(root, dead), false)
	if len(result.Reports) > 0 || len(result.Unreachable) != 1 || !result.Unreachable[dead.gate.Host().ID()] {
		t.Errorf("got %+v", result)
	}
	if got := root.drops.Snapshot(); len(got) > 0 {
		t.Errorf("the call caused the drops %v", got)
	}
}

func TestAMemberThatNobodyCouldReachIsNotCalledDead(t *testing.T) {
	start := newNetwork(t)
	behindNAT, caller := start("behind NAT"), start("caller")
	behindNAT.gate.SetReach(true, nil)
	toCall := neighbours(behindNAT)
	// To the caller, an address behind a NAT is one at which nobody listens.
	behindNAT.gate.BareHost().Close()
	result := NewCrawler(caller.gate, &caller.drops).Crawl(t.Context(), toCall, false)
	if len(result.Unreachable) > 0 || len(result.NoWay) != 1 {
		t.Errorf("got %+v", result)
	}
}

func TestOnlyObserversAreAnswered(t *testing.T) {
	start := newNetwork(t)
	root := start("root").shares()
	if result := start("nosy").crawl(t, root); len(result.Reports) > 0 || root.asked.Load() > 0 {
		t.Errorf("a member who is no observer got %+v", result)
	}
	if got := root.drops.Snapshot(); got["not_permitted"] != 1 {
		t.Errorf("the drops are %v", got)
	}
}

func TestCrawlIsBounded(t *testing.T) {
	start := newNetwork(t)
	observer, root := start("observer"), start("a").shares(start("b").shares(start("c").shares()))
	crawler := NewCrawler(observer.gate, &observer.drops)
	crawler.maxPeers = 2
	if result := crawler.Crawl(t.Context(), neighbours(root), true); sharers(result) != "a b" || !result.Partial {
		t.Errorf("got %+v", result)
	}
}

func TestAnswersAreRateLimited(t *testing.T) {
	start := newNetwork(t)
	root := start("root").shares()
	observer := start("observer")
	for deadline := time.Now().Add(time.Minute); root.drops.Snapshot()["rate_limited"] == 0; {
		if result := observer.crawl(t, root); len(result.Unreachable) > 0 {
			t.Fatal("a member that only refused to answer counts as unreachable")
		}
		if time.Now().After(deadline) {
			t.Fatal("every question was answered")
		}
	}
}

func TestBadAnswersAreDropped(t *testing.T) {
	start := newNetwork(t)
	observer := start("observer")
	for reason, seat := range map[string]*wire.SharedSeat{
		"oversized":     {Type: strings.Repeat("x", wire.MaxSharedLinks)},
		"not_permitted": {Type: "alerts"},
		"malformed":     {Type: "quakes", Parent: &wire.Neighbour{Peer: []byte("nobody")}},
	} {
		liar := start(reason)
		liar.gate.Host().SetStreamHandler(wire.SurveyProtocol, func(s network.Stream) {
			defer s.Close()
			_ = wire.Write(s, &wire.SharedLinks{Seats: []*wire.SharedSeat{seat}})
		})
		result := observer.crawl(t, liar)
		if got := observer.drops.Snapshot(); len(result.Reports) > 0 || got[reason] != 1 {
			t.Errorf("%s: %d reports, and the drops %v", reason, len(result.Reports), got)
		}
	}
}

func TestLongAnswersAreCutToFit(t *testing.T) {
	seat := &wire.SharedSeat{Type: "quakes", Parent: &wire.Neighbour{Contact: make([]byte, 300)}}
	links := fit(slices.Repeat([]*wire.SharedSeat{seat}, 5000))
	if size := proto.Size(links); !links.GetPartial() || size > wire.MaxSharedLinks || size < wire.MaxSharedLinks-400 {
		t.Errorf("%d bytes, partial %v", size, links.GetPartial())
	}
}
