package driver

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/directory/service"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

// startDirectory runs under the lock.
func (d *Driver) startDirectory(verifier *feed.Verifier, remembered map[peer.ID][]byte) (err error) {
	// A relay has others' events for longer than a key server may have their heads, so it keeps those too.
	var archive string
	if d.membership.Current().Statement.Relay {
		archive = d.cfg.HeadsFile
	}
	d.Directory, err = service.Start(service.Config{
		Env:        d.cfg.Env,
		Gate:       d.cfg.Gate,
		Authority:  d.membership.Current().Authority,
		Verifier:   verifier,
		Signer:     d.cfg.Signer,
		Statement:  d.membership.Statement,
		Bootstrap:  d.membership.FollowKeyServers(),
		Remembered: remembered,
		Archive:    archive,
		Drops:      d.cfg.Drops,
		Log:        d.tasks.Log,
		Changed:    d.onRecord,
	})
	if err != nil {
		return err
	}
	for _, record := range d.Directory.Records() {
		if record.Feed != nil {
			d.view.Put(record)
			d.core.Record(record)
		}
	}
	return nil
}

func (d *Driver) onRecord(record *directory.Record) {
	if record.Bulletin != nil {
		d.membership.OfferBulletin(record.Bulletin)
		return
	}
	d.Step(func(core *member.Member) {
		d.view.Put(record)
		core.Record(record)
	})
}

// followBulletins acts on each bulletin after the first.
func (d *Driver) followBulletins(last *membership.Bulletin) {
	for {
		select {
		case <-last.Outdated():
			last = d.membership.Bulletin()
			d.Step(func(*member.Member) {
				d.applyBulletin(last.Bulletin)
				d.Directory.SetBootstrap(d.membership.FollowKeyServers())
			})
		case <-d.tasks.Running().Done():
			return
		}
	}
}

// applyBulletin runs under the lock.
func (d *Driver) applyBulletin(b *cert.Bulletin) {
	d.cfg.Gate.Revoke(b.Revoked)
	d.view.Revoke(b.Revoked)
	d.core.ApplyBulletin(b)
}

// announce begins the put under the lock, which keeps a root's records in order.
func (d *Driver) announce(a overlay.Announce) {
	put, running := d.Directory.BeginRoot(a.Record, a.Tentative), d.tasks.Running()
	d.announcing++
	d.tasks.Go(func() {
		contested, err := put.Wait(running)
		if err != nil && running.Err() == nil {
			d.tasks.Log.Warn("cannot announce a root", "error", err)
			d.tasks.Clock.Sleep(running, time.Second) // The core tries again at once.
		}
		d.Step(func(core *member.Member) {
			d.announcing--
			core.Announced(a, contested || err != nil)
		})
	})
}

// AwaitAnnouncements waits a while for the directory to have all the root records.
func (d *Driver) AwaitAnnouncements(timeout time.Duration) {
	d.AwaitAtMost(timeout, func(*member.Member) bool { return d.announcing == 0 })
}

// EarlierRun returns what the log and the directory have of the node's last feed of a type.
func (d *Driver) EarlierRun(typ string) member.EarlierRun {
	f, end, previous := d.Journal.Own(typ, d.tasks.Clock.Now())
	return member.EarlierRun{
		Stored: member.Head{Feed: f, Over: true, End: end}, Previous: previous,
		OnRecord: d.Directory.Head(d.membership.Current().Statement.Peer, typ),
	}
}

// PutBackHeads tells the directory what the node published in earlier runs, and where it can now be asked for that. Call
// it once the directory has been read, and before the node publishes. The directory refuses a head that has expired.
func (d *Driver) PutBackHeads() {
	for _, typ := range d.Journal.OwnTypes() {
		if head := d.EarlierRun(typ).Head(d.tasks.Clock.Now()); head.Feed != nil {
			d.putHeads([]member.Head{head})
		}
	}
}

// putHeads begins the puts, and returns the first. A step calls it under the lock, which keeps them in order.
func (d *Driver) putHeads(heads []member.Head) (first *service.Put) {
	for _, head := range heads {
		put := d.Directory.BeginFeed(head.Wire(), d.membership.Retention(head.Feed.Type))
		if first == nil {
			first = put
		}
	}
	return first
}

// StepAndRecord is Step for a change that asks for feed records, when the caller may
// want to wait for the first. It returns nil if there was none, or the node has stopped.
func (d *Driver) StepAndRecord(change func(*member.Member)) *service.Put {
	put, _ := d.step(change)
	return put
}

// SetPrivate says whether the node is out of reach of those who would dial it.
func (d *Driver) SetPrivate(private bool) {
	d.Step(func(core *member.Member) {
		core.SetPrivate(private)
		// Reading the directory also puts the node's records again, with its new addresses.
		d.tasks.Go(func() { _ = d.Directory.Sync(d.tasks.Running()) })
	})
}

// A Census counts who the directory says is taking part in one type.
type Census struct{ Roots, RelayRoots, Publishers int }

// Census returns the counts for a type.
func (d *Driver) Census(typ string) (c Census) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for root := range d.view.RootsOfType(typ) {
		c.Roots++
		if root.Relay {
			c.RelayRoots++
		}
	}
	for range d.view.Publishers(typ, d.tasks.Clock.Now()) {
		c.Publishers++
	}
	return c
}
