package edit

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// headLag is how far a copy of the directory may be behind the moment at which it was made. It allows for heads that
// were on their way to the disk or to a replica, and for the difference between clocks.
const headLag = 30 * time.Second

// LoseHeads records that the directory may lack heads from a little before a time until the primary next starts. A zero
// time means that it may lack any. cert.HeadLoss explains outage.
func (e *Edit) LoseHeads(completeUntil time.Time, outage bool) {
	loss := cert.HeadLoss{From: earlierBy(headLag, completeUntil), Until: policy.NextStart, Outage: outage}
	e.settings.HeadLosses = e.settings.HeadLosses.With(loss)
}

// RecordOutage records that the primary has not been running since a time, which is zero if it is not known. Nobody
// has heard of the rotations since then.
func (e *Edit) RecordOutage(lastAlive time.Time) {
	loss := cert.HeadLoss{From: earlierBy(credentials.Skew, lastAlive), Until: policy.NextStart, Outage: true}
	e.settings.HeadLosses = e.settings.HeadLosses.With(loss)
	for _, r := range e.settings.AnnouncedRotations() {
		if !lastAlive.IsZero() && r.At.After(lastAlive) {
			e.settings.NoteUnannounced(r.Generation)
		}
	}
}

func earlierBy(margin time.Duration, t time.Time) time.Time {
	if t.IsZero() {
		return policy.Beginning
	}
	return t.Add(-margin).UTC()
}

// Start records that the primary is running.
func (e *Edit) Start() { e.settings.Start(e.now) }

// ForgetHeadLosses drops the losses that ended before a time.
func (e *Edit) ForgetHeadLosses(before time.Time) {
	e.settings.HeadLosses = e.settings.HeadLosses.After(before)
}
