package recovery

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/eventlog"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/selection"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A parent could leave an event out and claim that it did not match, and no hole would show. So a seat now and then
// sends another seat a digest of the numbers that it got. If the other's digest differs, it answers with the events.
const (
	// DigestInterval is the time from one round of digests to the next.
	DigestInterval = 5 * time.Second
	// maxDigests bounds the feeds that a seat compares in one round.
	maxDigests = 8
	digestSize = 16
)

// A digest stands for the events that a selection matches in a range.
type digest struct {
	eventlog.Range
	selection *selection.Selection
}

func digestOf(batches []*feed.Batch, within eventlog.Range) []byte {
	var numbers []byte
	for _, b := range batches {
		for _, e := range b.Events {
			if within.After < e.Seq && e.Seq <= within.Through {
				numbers = binary.BigEndian.AppendUint64(numbers, e.Seq)
			}
		}
	}
	sum := sha256.Sum256(numbers)
	return sum[:digestSize]
}

// Sweep does the seat's periodic gossip: it renews its requests to follow, measures its links while there are losses,
// and sends digests when they are due.
func (s *Seat) Sweep() {
	if s.puller.settings.Disabled {
		return
	}
	for _, f := range s.feeds {
		s.askToFollow(f)
	}
	if s.clock.Awake < s.probeUntil {
		s.puller.probe(s)
	}
	// A seat that hides its interest cannot tell another which events it should have.
	if s.clock.Awake >= s.nextDigest && !s.puller.settings.HideInterest {
		s.nextDigest = s.clock.Awake + DigestInterval
		s.sendDigests()
	}
}

func (s *Seat) sendDigests() {
	due := slices.DeleteFunc(slices.Clone(s.feeds), func(f *Feed) bool { return f.compared >= f.settled })
	if len(due) > 0 {
		s.puller.random.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
		for _, to := range s.puller.drawNearby(s.config.ID, 1) {
			for _, f := range due[:min(len(due), maxDigests)] {
				s.sendDigest(f, to)
			}
		}
	}
	for _, f := range s.feeds {
		f.settled = min(f.log.Reached, f.log.Feed.Last)
	}
}

// sendDigest compares as much of what has settled as one answer can hold.
func (s *Seat) sendDigest(f *Feed, to link.RecoveryPeer) {
	checked, scope := f.copy.Checkable()
	from := f.log.HoleEnd(f.compared, scope)
	f.compared = f.settled
	if !checked.Usable() || from >= f.settled {
		return
	}
	// Only half of each limit is used, since the other seat may have more in the range than this one.
	x := eventlog.Excerpt{Selection: checked, At: from, Size: answerBytes / 2, Scanned: scanBytes / 2}
	readLog(f.log, &x, f.settled, scope)
	d := &digest{eventlog.Range{After: from, Through: min(x.At, f.settled)}, checked}
	request := &wire.Pull{
		Interest: checked.Interest, Ranges: []*wire.Range{d.Wire()}, Digest: digestOf(x.Batches, d.Range),
	}
	s.puller.stats.Digests++
	s.puller.send(&pull{seat: s, feed: f, to: to, scope: scope, digest: d}, request)
}

// amend takes the answer to a digest. Events in it that the log should have, and has not, are delivered late and
// logged.
func (s *Seat) amend(p *pull, batches []*feed.Batch) {
	log, d := p.feed.log, p.digest
	for _, b := range batches {
		omitted := slices.DeleteFunc(slices.Clone(b.Events), func(e *feed.Event) bool {
			return e.Seq <= d.After || e.Seq > d.Through || !d.selection.Matches(e) ||
				log.Covering(e.Seq-1, p.scope) == nil || log.Has(e.Seq)
		})
		if len(omitted) == 0 {
			continue
		}
		if log.TooLate(b, s.clock.Now) {
			s.puller.drops.Add(drops.Expired)
			continue
		}
		s.puller.stats.Omitted += uint64(len(omitted))
		s.config.Forwarding.DeliverLate(log, omitted)
		log.Withdraw(b)
		log.Add(p.scope, max(b.After, d.After), b, s.clock.Now)
	}
}
