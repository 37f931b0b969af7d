package publish

import "time"

// A signature costs as much as several events, so while events come fast they wait for
// up to linger to fill a batch. They count as fast once the feed is fastLead ahead of
// one event per fastGap, and stop doing so within maxLead of its slowing down.
const (
	fastGap  = 50 * time.Microsecond
	fastLead = time.Millisecond
	maxLead  = 20 * time.Millisecond
	linger   = 4 * time.Millisecond
	// A feed is idle after idleGap without a batch.
	idleGap = 500 * time.Microsecond
)

// pace is how fast a feed's events come.
type pace struct {
	// batched is when the last batch was made, and lead how far ahead the feed then was.
	batched time.Time
	lead    time.Duration
}

func (p *pace) noteBatch(events int) {
	now := time.Now()
	p.lead = min(max(0, p.lead-now.Sub(p.batched))+time.Duration(events)*fastGap, maxLead)
	p.batched = now
}

func (p *pace) idle() bool { return p.lead < fastLead && time.Since(p.batched) > idleGap }

// timeToFill returns how much longer the next batch should wait for more events.
func (p *pace) timeToFill() time.Duration {
	if p.lead < fastLead {
		return 0
	}
	return linger - time.Since(p.batched)
}
