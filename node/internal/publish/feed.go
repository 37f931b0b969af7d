package publish

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// warmUpLead is how long before its epoch a feed's pairings are done, so
// that a busy publisher does not stall when the epoch turns.
const warmUpLead = 10 * time.Second

// A Feed is one of the node's own feeds.
type Feed struct {
	// Space is that of the schema in the feed's epoch.
	Space *credentials.Space
	// Schema is the source of the schema when the feed was made. A change of it ends the feed.
	Schema string

	// opening lacks the start, and what the feed follows.
	opening  feed.Opening
	header   *feed.Feed
	writer   *feed.Writer
	material *feed.KeyMaterial
	grants   []*filter.Expr
	wraps    wraps
	// logged is set once the node's log knows the feed, so that after a crash the next
	// feed can name it. No event goes out before that.
	logged atomic.Bool
}

// Allows reports whether an event's values are within the feed's grants.
func (f *Feed) Allows(values schema.Values) bool {
	return slices.ContainsFunc(f.grants, func(grant *filter.Expr) bool { return grant.Matches(values) })
}

// Grants returns the filters of which each event must match one.
func (f *Feed) Grants() []string { return f.header.Grants }

// prepareFeed does the slow part of making a feed, which can be done while the last is still open. The caller holds
// p.changing.
func (p *Publisher) prepareFeed(keys *wire.WriterKeys) (_ *Feed, err error) {
	snapshot, generation := p.membership.Current(), keys.GetEpoch().GetGeneration()
	f := &Feed{Space: snapshot.Spaces[p.typ].At(generation), Schema: snapshot.Schema.Source}
	f.opening = feed.Opening{
		Advertisement: keys.GetAdvertisement(), List: p.core.List(), SchemaVersion: snapshot.Schema.VersionAt(generation),
	}
	f.material, err = p.takeMaterial(f.Space, keys)
	return f, err
}

// start signs the feed's header.
func (f *Feed) start(cfg Config, previous feed.Predecessor, at time.Time) (err error) {
	f.opening.Previous, f.opening.At = previous, at
	f.writer, err = f.material.Start(cfg.Membership.Current().Authority, cfg.Signer, f.opening)
	if err != nil {
		return err
	}
	f.header = f.writer.Feed()
	for _, text := range f.header.Grants {
		grant, err := filter.Parse(f.Space.Type, text)
		if err != nil {
			return err
		}
		f.grants = append(f.grants, grant)
	}
	return nil
}

// takeMaterial returns the material of the open feed if the epoch is the same, so that a new list of patterns repeats no
// pairing. Otherwise it returns what was warmed for the epoch, or else makes it afresh.
func (p *Publisher) takeMaterial(space *credentials.Space, keys *wire.WriterKeys) (*feed.KeyMaterial, error) {
	epoch := credentials.EpochFrom(keys.GetEpoch())
	if open := p.batches.feed(); open != nil && open.material.Epoch() == epoch {
		return open.material, nil
	}
	warm := p.warm
	p.warm = nil
	if warm != nil && warm.Epoch() == epoch {
		return warm, nil
	}
	return feed.NewKeyMaterial(space, keys, &p.driver.Secrets.Work)
}

// warmUp starts on the next feed's curve work, if the open one is near its end. Should
// that fail, the next feed starts cold and reports any error itself.
func (p *Publisher) warmUp(open *Feed) {
	if p.tasks.Clock.Until(open.header.Ends) > warmUpLead || p.changing.Lock(p.tasks.Active()) != nil {
		return
	}
	defer p.changing.Unlock()
	next := open.header.Epoch
	next.Slot++
	keys := p.core.Keys.Get(next)
	stillOpen := func() bool {
		f := p.batches.feed()
		return f != nil && f.material == open.material && p.tasks.Usable() == nil
	}
	if keys == nil || (p.warm != nil && p.warm.Epoch() == next) || !stillOpen() {
		return
	}
	if material, err := feed.NewKeyMaterial(open.Space, keys, &p.driver.Secrets.Work); err == nil {
		p.warm = material
		p.tasks.Go(func() { material.Precompute(open.writer, stillOpen) })
	}
}
