package node

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node/internal/journal"
)

const (
	logFolder = "log"
	// maxFetchers is how many reads from the log run at once.
	maxFetchers = 2
)

// A keeper carries out the router's stores and fetches, on goroutines that last
// only while there are any. The router's windows bound both queues.
type keeper struct {
	*journal.Journal
	limit int64
	// blocked is set while some of the node's own events could not be written.
	blocked atomic.Bool

	// The node's lock guards the rest.
	stores []dissemination.Store
	// unsaved has those events. Each round of writing tries them again.
	unsaved []dissemination.Store
	// asked and written count the rounds that are wanted, and done.
	asked, written uint64
	writing        bool
	// failure is that of the last round.
	failure error

	fetches  []dissemination.Fetch
	fetchers int
}

func (n *Node) openLog(verifier *feed.Verifier, limit int64) (err error) {
	n.keeper.limit = limit
	n.keeper.Journal, err = journal.Open(journal.Config{
		Dir:      filepath.Join(n.dir, logFolder),
		Limit:    limit,
		Retain:   n.retention,
		Verifier: verifier,
		Log:      n.log,
	})
	if err == nil {
		n.keeper.Trim(n.env.Clock.Now())
	}
	return err
}

func (n *Node) retention(typ string) time.Duration {
	if space := n.membership.Load().spaces[typ]; space != nil {
		return space.Type.Retain
	}
	return 0
}

// recallFeeds tells the router of the feeds that earlier runs have stored.
func (n *Node) recallFeeds() {
	for _, f := range n.keeper.Feeds() {
		n.core.Router.SetRetention(f.Type, n.retention(f.Type))
		n.core.Router.NoteFeed(f.Feed, f.State)
	}
}

// keep is the part of a step that concerns the log.
func (n *Node) keep(stores []dissemination.Store, fetches []dissemination.Fetch) {
	k := &n.keeper
	if len(stores) > 0 {
		k.stores = append(k.stores, stores...)
		n.askToWrite()
	}
	for _, fetch := range fetches {
		if k.fetches = append(k.fetches, fetch); k.fetchers < maxFetchers {
			k.fetchers++
			n.tasks.Go(n.readLog)
		}
	}
}

func (n *Node) askToWrite() (round uint64) {
	k := &n.keeper
	if k.asked++; !k.writing {
		k.writing = true
		n.tasks.Go(n.writeLog)
	}
	return k.asked
}

// writeLog commits together all that has gathered during the commit before.
func (n *Node) writeLog() {
	k := &n.keeper
	for more := true; more; {
		n.mu.Lock()
		stores, all, round, before := k.stores, slices.Concat(k.unsaved, k.stores), k.asked, k.failure
		k.stores = nil
		n.mu.Unlock()

		if k.TrimDue(n.env.Clock.Now()) {
			k.Trim(n.env.Clock.Now())
		}
		err := k.Append(all, n.env.Clock.Now())
		if len(all) == 0 {
			err = before
		}
		// A publisher's callers get the error; a relay has nobody else to tell.
		if relay := n.membership.Load().member.Relay; relay && err != nil && before == nil {
			n.log.Warn("no longer storing events for others: " + err.Error())
		} else if err == nil && before != nil {
			n.log.Info("the event log can be written again")
		}
		held := make([]dissemination.Range, len(stores))
		for i, store := range stores {
			held[i] = k.Held(store.Feed.ID)
		}
		running := n.step(func() {
			k.unsaved = nil
			if err != nil {
				n.setAside(all)
			} else if before != nil {
				n.core.Router.RetryStores()
			}
			k.failure, k.written = err, round
			k.blocked.Store(len(k.unsaved) > 0)
			for i, store := range stores {
				n.core.Router.Stored(store.Consumer, store.Feed.ID, held[i])
			}
			more = k.asked > round
			k.writing = more
		})
		more = more && running
	}
}

// setAside keeps the node's own events of a round that failed. Those of others
// it can get again.
func (n *Node) setAside(stores []dissemination.Store) {
	for _, store := range stores {
		if store.Feed.Publisher == n.host.ID() {
			n.keeper.unsaved = append(n.keeper.unsaved, store)
		} else {
			n.core.Router.StoreFailed(store)
		}
	}
}

// syncLog waits for the stores that are under way. Its error is why the log
// lacks some of the node's own events.
func (n *Node) syncLog(ctx context.Context) (failure error) {
	k := &n.keeper
	var round uint64
	running := n.step(func() {
		if round = k.asked; k.blocked.Load() {
			round = n.askToWrite()
		}
	})
	if !running {
		return ErrClosed
	}
	err := n.await(ctx, func() bool {
		if failure = nil; k.blocked.Load() {
			failure = k.failure
		}
		return k.written >= round
	})
	if err != nil {
		return fmt.Errorf("waiting for the disk of %s: %w", filepath.Join(n.dir, logFolder), err)
	}
	return failure
}

func (n *Node) readLog() {
	k := &n.keeper
	for n.running.Err() == nil {
		n.mu.Lock()
		if len(k.fetches) == 0 {
			k.fetches = nil
			k.fetchers--
			n.mu.Unlock()
			return
		}
		fetch := k.fetches[0]
		k.fetches = k.fetches[1:]
		n.mu.Unlock()

		fetched, err := k.Fetch(fetch, n.env.Clock.Now())
		if err != nil {
			n.log.Warn(err.Error())
		}
		n.step(func() { n.core.Router.Fetched(fetch.ID, fetched) })
	}
}
