package node

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/internal/doctor"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// doctorStartTimeout is how long Doctor gives its own node to start.
const doctorStartTimeout = 8 * time.Second

// A Complaint says what Doctor is to look into. The zero value asks about the node and
// its running subscriptions.
type Complaint struct {
	// Type and Filter name a subscription. If none such runs, a trial is made.
	Type, Filter string
	// Since is how far back a trial looks. The default is 5 minutes.
	Since time.Duration
	// Wait is how long a trial listens. The default is 2 s, and the limit 1 minute.
	Wait time.Duration
}

// Doctor checks all that must hold for events to arrive, and names the first
// thing that does not, with its cure. That takes a few seconds. The error is
// ctx's, or wraps ErrInvalid for a Complaint that makes no sense; whatever is
// wrong with the node, the type or the filter is in the Diagnosis.
func (n *Node) Doctor(ctx context.Context, about Complaint) (report.Diagnosis, error) {
	checked, err := doctor.CheckComplaint(api.Complaint(about))
	if err != nil {
		return report.Diagnosis{}, err
	}
	diagnosis := doctor.Examine(ctx, n.doctorConfig(checked))
	return diagnosis, ctx.Err()
}

// Doctor is [Node.Doctor] for a folder in which no node runs, or none will
// start. It runs one for the while, which tries everything once, serves no HTTP
// and relays nothing. The error wraps ErrInUse if a node that has started holds
// the folder.
func Doctor(ctx context.Context, config Config, about Complaint) (report.Diagnosis, error) {
	checked, err := doctor.CheckComplaint(api.Complaint(about))
	if err != nil {
		return report.Diagnosis{}, err
	}
	config.HTTP = ""
	settings, err := config.check()
	if err != nil {
		return report.Diagnosis{}, err
	}
	settings.impatient = true
	n := newNode(settings)
	starting, cancel := context.WithTimeout(ctx, doctorStartTimeout)
	defer cancel()
	if err = n.start(starting); err == nil {
		diagnosis := doctor.ExamineTemporary(ctx, n.doctorConfig(checked))
		return diagnosis, cmp.Or(ctx.Err(), n.Close())
	}
	defer n.release() //nolint:errcheck // The first error says more.
	if !errors.Is(err, ErrInUse) {
		diagnosis := doctor.ExplainStart(ctx, n.doctorConfig(checked), n.failedStart(err))
		return diagnosis, ctx.Err()
	}
	if what := task.ReadStartNote(config.Dir); what != "" {
		return doctor.ExplainWait(config.Dir, what), ctx.Err()
	}
	return report.Diagnosis{}, err
}

func (n *Node) doctorConfig(about api.Complaint) doctor.Config {
	return doctor.Config{Node: doctorNode{n}, About: about, Dir: n.settings.Dir, Clock: n.tasks.Clock}
}

// failedStart says how far the node came before start returned err.
func (n *Node) failedStart(err error) doctor.FailedStart {
	failed := doctor.FailedStart{
		Err: err, NeverJoined: errors.Is(err, membership.ErrNotJoined), Enrolled: n.subscriptions != nil,
	}
	if n.attributes != nil {
		failed.KeyServers = n.KeyServers
		if n.membership.Current() != nil {
			failed.KeysUntil = n.keysUntil()
		}
	}
	return failed
}
