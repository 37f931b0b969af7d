package property

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/judge"
)

// quickSeeds is how many trials run by default.
const quickSeeds = 6

var (
	firstSeed = flag.Uint64("seed", 0, "the seed of the first trial")
	seeds     = flag.Uint64("seeds", quickSeeds, "how many trials to run")
)

// settling is ample time for a list of patterns or an event to get everywhere.
const settling = 3 * time.Second

func TestEachEventComesOnceExactlyWhenTheMatcherSaysSo(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			trial := drawTrial(seed)
			t.Logf("replay with -seed %d -seeds 1\n%s", seed, trial)
			synctest.Test(t, func(t *testing.T) { newNetwork(t, trial).run() })
		})
	}
}

// A network carries out a trial, with a simulated machine for each process.
type network struct {
	trial
	t        *testing.T
	ctx      context.Context
	machines *simnet.Network
	admin    *keyserver.Admin
	log      *slog.Logger
}

func newNetwork(t *testing.T, trial trial) *network {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	n := &network{trial: trial, t: t, ctx: ctx, machines: simnet.New()}
	n.log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	config := keyserver.Config{Dir: t.TempDir(), Env: n.machines.NewMachine().Env(), Log: n.log}
	n.check(keyserver.Init(config.Dir, keyserver.InitOptions{Schema: trial.schema(), Env: config.Env}))
	server, err := keyserver.Start(ctx, config)
	n.check(err)
	t.Cleanup(func() { n.check(server.Close()) })
	n.admin, err = keyserver.OpenAdmin(config.Dir)
	n.check(err)
	return n
}

func (n *network) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *network) join(name string, grants keyserver.Grants, split int) *node.Node {
	n.t.Helper()
	invite, err := n.admin.Invite(name, grants, time.Hour)
	n.check(err)
	member, err := node.Open(n.ctx, node.Config{
		Dir: n.t.TempDir(), Invite: invite, Env: n.machines.NewMachine().Env(), Log: n.log.With("node", name),
		Routing: n.routing, Degree: n.degree, Split: split,
	})
	n.check(err)
	n.t.Cleanup(func() { n.check(member.Close()) })
	return member
}

func (n *network) run() {
	if n.relay {
		n.join("relay", keyserver.Grants{Relay: true}, 0)
	}
	if len(n.crowd) > 0 {
		_, err := n.admin.Invite("crowd", keyserver.Grants{Subscribe: grantTexts(n.crowd...)}, time.Hour)
		n.check(err)
	}
	publisher := n.join("publisher", keyserver.Grants{Publish: grantTexts(n.publishes)}, 0)
	if n.publisherFirst {
		_, err := publisher.Publisher(n.ctx, typeName)
		n.check(err)
	}
	var watches []*watch
	for _, r := range n.readers {
		watches = append(watches, n.addReader(r, publisher)...)
	}
	for _, w := range watches {
		if w.late {
			time.Sleep(settling) // No subscription has waited for the publisher to hear of this reader's patterns.
		} else {
			n.subscribe(w)
		}
	}
	n.publish(publisher)
	for _, w := range watches {
		if w.late {
			n.subscribe(w, node.SinceAll())
		}
	}
	n.compare(watches)
}

// A watch is one subscription.
type watch struct {
	reader
	node   *node.Node
	filter judge.Condition
	sub    *node.Subscription
}

func (n *network) addReader(r reader, publisher *node.Node) (watches []*watch) {
	grants := keyserver.Grants{Subscribe: grantTexts(r.grants...)}
	if r.analyst {
		grants.Attributes = keyserver.Attributes{"role": {"analyst"}}
	}
	member := n.join(r.name, grants, r.split)
	if r.inAudience {
		_, err := publisher.AddToAudience(n.ctx, typeName, r.name, "")
		n.check(err)
	}
	for _, filter := range r.filters {
		watches = append(watches, &watch{reader: r, node: member, filter: filter})
	}
	return watches
}

func (n *network) subscribe(w *watch, options ...node.SubscribeOption) {
	if w.ordered {
		options = append(options, node.Ordered())
	}
	var err error
	if w.sub, err = w.node.Subscribe(n.ctx, typeName, w.filter.String(), options...); err != nil {
		n.t.Fatalf("%s cannot subscribe to `%s`: %v", w.name, w.filter, err)
	}
}

func (n *network) publish(publisher *node.Node) {
	for _, e := range n.events {
		var options []node.PublishOption
		if e.forAnalysts {
			options = append(options, node.Readers(`role = "analyst"`))
		}
		if e.forAudience {
			options = append(options, node.Audience())
		}
		var want error
		if !n.publishes.Holds(e.content) {
			want = node.ErrDenied
		}
		if err := publisher.Publish(n.ctx, typeName, node.Event{Payload: []byte(e.payload)}, options...); !errors.Is(err, want) {
			n.t.Fatalf("publishing %s gave %v, want %v", e.payload, err, want)
		}
	}
	n.check(publisher.Flush(n.ctx))
}

// compare reads each subscription until it has been quiet for a while, so that a repeat shows too.
func (n *network) compare(watches []*watch) {
	time.Sleep(settling)
	for _, w := range watches {
		var want []string
		for _, e := range n.events {
			if n.owes(w.reader, w.filter, e) {
				want = append(want, e.payload)
			}
		}
		got := n.read(w, len(want))
		if !w.ordered {
			slices.Sort(got)
			slices.Sort(want)
		}
		if !slices.Equal(got, want) {
			n.t.Errorf("%s, with `%s`, got\n%s\nwant\n%s", w.name, w.filter, got, want)
		}
		n.t.Logf("%s, with `%s`, got %d events", w.name, w.filter, len(got))
	}
}

func (n *network) read(w *watch, expected int) (payloads []string) {
	for {
		patience := 10 * settling
		if len(payloads) >= expected {
			patience = settling / 10
		}
		ctx, cancel := context.WithTimeout(n.ctx, patience)
		e, err := w.sub.Next(ctx)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return payloads
		}
		if err != nil {
			n.t.Fatalf("%s, with `%s`: %v", w.name, w.filter, err)
		}
		payloads = append(payloads, string(e.Payload))
	}
}
