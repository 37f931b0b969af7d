package sim

import (
	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
)

// A keyServer is the state of the network's key server. Its keys come from a keyCache.
type keyServer struct {
	calendar credentials.Calendar
	bulletin *cert.Bulletin
	// down has it answer no request of a running member.
	down bool
}

// scheduleOf returns the epochs as a member knows them.
func (n *network) scheduleOf(m *host) member.Schedule {
	return member.Schedule{Calendar: n.keyServer.calendar, Rotations: m.bulletin.Rotations, Prefetch: 1}
}

// slotOf counts an epoch's slot from the first of the run.
func (n *network) slotOf(e credentials.Epoch) int {
	return max(0, int(e.Slot)-int(n.keyServer.calendar.Slot(start)))
}

// hearBulletin gives a member the latest bulletin, as the directory and each answer of
// the key server do. It runs within a step.
func (n *network) hearBulletin(m *host) {
	if latest := n.keyServer.bulletin; latest.Revision > m.bulletin.Revision {
		m.bulletin = latest
		m.ApplyBulletin(latest)
	}
}

// A renewal is the driver's side of a member.Renewal.
type renewal struct {
	member.Renewal
	jitter float64
	asking bool
}

func (n *network) newRenewal() *renewal { return &renewal{jitter: n.jitter.Float64()} }

// renew asks the key server for the keys that follow those held, if that is due. take
// gets their epochs a round trip later, within a step.
func (n *network) renew(m *host, r *renewal, held func() credentials.Epoch, take func([]credentials.Epoch)) {
	if r.asking || n.keyServer.down || n.now().Before(r.Due(n.scheduleOf(m), held(), n.now(), r.jitter)) {
		return
	}
	r.asking = true
	n.later(2*n.Latency, func() {
		n.step(m, func() {
			n.hearBulletin(m)
			before := held()
			take(n.scheduleOf(m).Missing(before, n.now()))
			r.Answered(n.scheduleOf(m), before, held(), n.now())
			r.asking, r.jitter = false, n.jitter.Float64()
		})
	})
}
