package runner

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/recent"
	"github.com/hedgerow-p2p/hedgerow/internal/trouble"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet/internal/cluster"
)

// answerTimeout is how long a process may take to answer before it counts as unreachable.
const answerTimeout = 3 * time.Second

// A watcher joins the views of a cluster's processes for the page. It asks each by itself, so that a frozen one does
// not hold up the rest. It is safe for concurrent use.
type watcher struct {
	// ctx ends the questions that are under way.
	ctx              context.Context
	cluster          *cluster.Cluster
	keyServer, guest *view

	mu sync.Mutex
	// nodes has a view for each running node, by peer id.
	nodes map[string]*view
	// killed has what the nodes that no longer run had counted when they were last asked.
	killed report.History
}

// A view is what one process has last said of itself.
type view = recent.Value[report.Topology]

func newWatcher(ctx context.Context, c *cluster.Cluster) *watcher {
	w := &watcher{ctx: ctx, cluster: c}
	w.keyServer, w.guest = w.newView(w.askKeyServer), w.newGuestView()
	return w
}

// topology returns the whole network's.
func (w *watcher) topology(ctx context.Context) report.Topology {
	views := slices.Concat([]*view{w.keyServer}, w.nodeViews(), []*view{w.guest})
	answers := make([]report.Topology, len(views))
	var getting sync.WaitGroup
	for i, v := range views {
		getting.Go(func() { answers[i] = v.Get(ctx) })
	}
	getting.Wait()

	w.mu.Lock()
	defer w.mu.Unlock()
	merged := report.Merge(slices.Concat(answers, []report.Topology{{History: w.killed}})...)
	// Those who do not answer come first, since the others' troubles often follow from that. Nobody reports those as their own.
	slices.SortStableFunc(merged.Troubles, func(a, b report.Trouble) int { return min(len(a.Members), 1) - min(len(b.Members), 1) })
	merged.Scope, merged.Troubles = report.ScopeTestnet, trouble.Shorten(merged.Troubles)
	return merged
}

// nodeViews returns a view for each running node, and keeps only the history of those that have been killed since.
func (w *watcher) nodeViews() (views []*view) {
	w.mu.Lock()
	defer w.mu.Unlock()
	running := map[string]*view{}
	for _, n := range w.cluster.Nodes() {
		v := w.nodes[n.Peer]
		if v == nil {
			v = w.newNodeView(n)
		}
		delete(w.nodes, n.Peer)
		running[n.Peer], views = v, append(views, v)
	}
	for _, v := range w.nodes {
		w.keepHistoryLocked(v.Last())
	}
	w.nodes = running
	return views
}

func (w *watcher) keepHistoryLocked(last report.Topology) {
	w.killed = report.Merge(report.Topology{History: w.killed}, last).History
}

func (w *watcher) newView(ask func(context.Context) report.Topology) *view {
	return &view{Go: func(f func()) { go f() }, Fetch: func() report.Topology {
		ctx, cancel := context.WithTimeout(w.ctx, answerTimeout)
		defer cancel()
		return ask(ctx)
	}}
}

func (w *watcher) newNodeView(n cluster.Node) *view {
	var lastAnswer report.Topology // A view runs one question at a time.
	return w.newView(func(ctx context.Context) report.Topology {
		answer, err := n.LocalTopology(ctx)
		if err != nil {
			return unreachable(n.Name, "its process is frozen or has ended; let it continue, or kill the node and add it again", lastAnswer)
		}
		lastAnswer = answer
		return answer
	})
}

// unreachable returns what is still to be shown of a silent node's last answer: where it was, and what it had counted.
func unreachable(name, cure string, last report.Topology) report.Topology {
	t := report.Topology{History: last.History, Troubles: []report.Trouble{{What: name + " does not answer", Cure: cure}}}
	for _, tree := range last.Trees {
		for _, seat := range tree.Seats {
			seat.Unreachable, seat.Received = true, nil
			t.AddSeat(tree.Type, tree.Attribute, seat)
		}
	}
	for _, p := range last.Publishers {
		p.Unreachable, p.Published = true, nil
		t.AddPublisher(p)
	}
	return t
}

func (w *watcher) askKeyServer(ctx context.Context) report.Topology {
	status, err := w.cluster.KeyServer.Status(ctx)
	if err != nil {
		return report.Topology{Troubles: []report.Trouble{{
			What: "the key server does not answer", Cure: "its process is frozen or has ended; let it continue, or start the test network again",
		}}}
	}
	return report.Topology{Name: "the key server", Troubles: trouble.InStatus(status, time.Now())}
}

// newGuestView is empty while the guest does not run, since that comes and goes as it likes.
func (w *watcher) newGuestView() *view {
	var lastAnswer report.Topology
	return w.newView(func(ctx context.Context) report.Topology {
		var answer report.Topology
		guest, err := api.Connect(ctx, w.cluster.GuestDir())
		if err == nil {
			answer, err = guest.LocalTopology(ctx)
		}
		if err != nil && ctx.Err() != nil {
			return unreachable("guest", "the command that runs it is frozen; let it continue, or end it", lastAnswer)
		}
		if err != nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.keepHistoryLocked(lastAnswer)
		}
		lastAnswer = answer
		return answer
	})
}
