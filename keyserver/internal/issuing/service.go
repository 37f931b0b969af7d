// Package issuing gives a member that has been identified what its grants entitle it to: its statement, its keys to
// read and to write, its attribute keys and its passports. It decides what is due, and credentials/issuer does the
// cryptography. It never reads the database.
package issuing

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// Limits bill a member for work, or refuse it.
type Limits interface {
	Charge(member peer.ID, cost int) error
}

// An Auditor records what has been issued.
type Auditor interface {
	Record(action string, m *policy.Member, detail string)
}

// A Service issues keys and certificates. It is safe for concurrent use.
type Service struct {
	// issuer is that of the authority in force.
	issuer   *issuer.Issuer
	issuers  *Issuers
	calendar credentials.Calendar
	clock    clock.Clock
	limits   Limits
	auditor  Auditor

	// The curve work runs on a few workers, so that a rush for keys does not starve the directory. Each kind of key has
	// its own: publishers are blocked without keys and must not queue behind subscribers, and neither should queue
	// behind attribute keys, which are slow to make.
	readerWorkers, writerWorkers, attributeWorkers *semaphore.Weighted

	serverStatement atomic.Pointer[slotStatement]
}

// New returns a Service for the network of some issuers.
func New(
	issuers *Issuers, calendar credentials.Calendar, clock clock.Clock, limits Limits, auditor Auditor,
) *Service {
	cores := int64(runtime.GOMAXPROCS(0))
	return &Service{
		issuer: issuers.InForce, issuers: issuers, calendar: calendar, clock: clock, limits: limits, auditor: auditor,
		readerWorkers:    semaphore.NewWeighted(cores),
		writerWorkers:    semaphore.NewWeighted(cores),
		attributeWorkers: semaphore.NewWeighted(max(1, cores/2)),
	}
}

// work charges a member the cost of some curve work, and then does it on one of the workers.
func (s *Service) work(
	ctx context.Context, workers *semaphore.Weighted, member peer.ID, cost int, fn func() error,
) error {
	if err := s.limits.Charge(member, cost); err != nil {
		return err
	}
	if workers.Acquire(ctx, 1) != nil {
		return fault.Busy(time.Second)
	}
	defer workers.Release(1)
	return fn()
}

// auditIssue records that a member was given keys for some epochs, which are in order. It does nothing if there are none.
func (s *Service) auditIssue(m *admission.Requester, what string, epochs []credentials.Epoch) {
	if len(epochs) > 0 {
		s.auditor.Record("issue", m.Member, what+"; "+s.describeEpochs(epochs))
	}
}

// describeEpochs describes epochs that are in order, and joins those that follow each other into one span.
func (s *Service) describeEpochs(epochs []credentials.Epoch) string {
	var spans []string
	first := epochs[0]
	for i, epoch := range epochs {
		next := credentials.Epoch{Slot: epoch.Slot + 1, Generation: epoch.Generation}
		if i+1 < len(epochs) && epochs[i+1] == next {
			continue
		}
		spans = append(spans, fmt.Sprintf("generation %d from %s to %s", epoch.Generation,
			s.calendar.Start(first.Slot).UTC().Format(time.RFC3339),
			s.calendar.End(epoch.Slot).UTC().Format(time.RFC3339)))
		first = epochs[min(i+1, len(epochs)-1)]
	}
	return strings.Join(spans, ", ")
}

func errNoGrant(m *admission.Requester, action policy.Action, typ string) error {
	for _, r := range m.Policy.ParsedRules {
		if r.Action != action || r.Type != typ {
			continue
		}
		if _, err := r.GrantsOf(m.Member); err != nil {
			return fault.Denied(drops.NotPermitted, "%q has no grant to %s %s; rule %d gives it nothing, as %v; "+
				"the key server's operator can see to its attributes or add a grant", m.Name, action.Verb(), typ, r.ID, err)
		}
	}
	return fault.Denied(drops.NotPermitted, "%q has no grant to %s %s; the key server's operator can add one with "+
		"`hedgerow keyserver grant`", m.Name, action.Verb(), typ)
}
