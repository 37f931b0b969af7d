package driver

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/journal"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// maxLogReaders is how many reads from the log run at once.
const maxLogReaders = 2

// A readQueue has the reads that wait for a goroutine. The router bounds them.
type readQueue struct {
	waiting []func()
	readers int
}

func (d *Driver) openLog(verifier *feed.Verifier) (err error) {
	d.Journal, err = journal.Open(journal.Config{
		Dir:      d.cfg.LogDir,
		Limit:    d.cfg.LogLimit,
		Retain:   d.logRetention,
		Self:     d.membership.Current().Statement.Peer,
		Verifier: verifier,
		Log:      d.tasks.Log,
	})
	if err == nil {
		d.Journal.Trim(d.tasks.Clock.Now())
	}
	return err
}

// logRetention returns how long the log keeps the events of a type. A type that the schema lacks may come back, as after
// the restore of too old a backup, so its events are kept for as long as any can be.
func (d *Driver) logRetention(typ string) time.Duration {
	return cmp.Or(d.membership.Retention(typ), schema.MaxRetain)
}

// startDiskWork starts goroutines that last only while there is work for them.
func (d *Driver) startDiskWork(out member.Output) {
	if out.Write {
		d.tasks.Go(d.writeLog)
	}
	for _, fetch := range out.Fetches {
		d.queueRead(func() { d.fetch(fetch) })
	}
	for _, list := range out.Lists {
		d.queueRead(func() { d.list(list) })
	}
}

func (d *Driver) writeLog() {
	for more := true; more; {
		var write member.Write
		var before error
		d.Inspect(func(core *member.Member) { write, before = core.Storage().BeginWrite(), core.Storage().Failure() })

		if now := d.tasks.Clock.Now(); d.Journal.TrimDue(now) {
			d.Journal.Trim(now)
		}
		err := d.Journal.Append(write.Stores, d.tasks.Clock.Now())
		if len(write.Stores) > 0 {
			d.logChange(before, err)
		}
		held := make([]dissemination.Range, len(write.Stores))
		for i, store := range write.Stores {
			held[i] = d.Journal.Held(store.Feed)
		}
		d.saveCheckpoints(write.Checkpoints)
		atRisk := d.Journal.AtRisk(write.OwnFeeds)

		more = false
		d.Step(func(core *member.Member) {
			core.Storage().NoteAtRisk(atRisk)
			more = core.Storage().EndWrite(write, held, err)
			d.logBlocked.Store(core.Storage().Blocked())
		})
	}
}

// WriteAhead puts some of the node's own batches in the log before the core has them. It runs as one of the node's
// tasks, so that the log is not closed in the middle.
func (d *Driver) WriteAhead(store dissemination.Store) error {
	err := errkind.ErrClosed
	d.tasks.Run(func() { err = d.Journal.Append([]dissemination.Store{store}, d.tasks.Clock.Now()) })
	return err
}

// Logged returns how many of the events in a span of the node's own, from its start, the log has or once had.
func (d *Driver) Logged(typ string, span store.Span) (uint64, error) {
	id, _ := feed.IDFrom(span.Feed)
	through, err := d.Journal.LoggedThrough(typ, id, span.Started, span.After)
	return min(through, span.Through) - span.After, err
}

// logChange says when writes start to fail, or work again. A publisher's callers get
// the error themselves, but a relay has nobody else to tell.
func (d *Driver) logChange(before, after error) {
	switch {
	case before == nil && after != nil && d.membership.Current().Statement.Relay:
		d.tasks.Log.Warn("no longer storing events for others: " + after.Error())
	case before != nil && after == nil:
		d.tasks.Log.Info("the event log can be written again")
	}
}

// LogBlocked reports whether some of the node's own events could not be written.
func (d *Driver) LogBlocked() bool { return d.logBlocked.Load() }

// SyncLog waits for the writes that are under way, and tries failed ones again. Its
// error is why the log lacks some of the node's own events.
func (d *Driver) SyncLog(ctx context.Context) (failure error) {
	var point uint64
	if !d.Step(func(core *member.Member) { point = core.Storage().Sync() }) {
		return errkind.ErrClosed
	}
	err := d.Await(ctx, func(core *member.Member) bool {
		storage := core.Storage()
		if !storage.Synced(point) {
			return false
		}
		if storage.Blocked() {
			failure = storage.Failure()
		}
		return true
	})
	if err != nil {
		return fmt.Errorf("waiting for the disk of %s: %w", d.cfg.LogDir, err)
	}
	return failure
}

func (d *Driver) fetch(fetch dissemination.Fetch) {
	fetched, err := d.Journal.Fetch(fetch, d.tasks.Clock.Now())
	if err != nil {
		d.tasks.Log.Warn(err.Error())
		fetched.Failed = true
	}
	d.Step(func(core *member.Member) { core.Storage().Fetched(fetch, fetched) })
}

func (d *Driver) list(list dissemination.List) {
	page, err := d.Journal.List(list.Query, d.tasks.Clock.Now())
	listed := &page
	if err != nil {
		d.tasks.Log.Warn(err.Error())
		listed = nil
	}
	d.Step(func(core *member.Member) { core.Storage().Listed(list, listed) })
}

// queueRead runs under the lock.
func (d *Driver) queueRead(read func()) {
	d.reads.waiting = append(d.reads.waiting, read)
	if d.reads.readers < maxLogReaders {
		d.reads.readers++
		d.tasks.Go(d.readLog)
	}
}

func (d *Driver) readLog() {
	for d.tasks.Running().Err() == nil {
		read := d.nextRead()
		if read == nil {
			return
		}
		read()
	}
}

// nextRead takes a read from the queue. If there is none, the caller stops being a reader.
func (d *Driver) nextRead() (read func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	q := &d.reads
	if len(q.waiting) == 0 {
		q.waiting = nil
		q.readers--
		return nil
	}
	read, q.waiting = q.waiting[0], q.waiting[1:]
	return read
}
