package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A FailedStart says how far a node came that would not start.
type FailedStart struct {
	Err error
	// NeverJoined is set if the folder has joined no network, and was given no invite.
	NeverJoined bool
	// KeyServers is Node.KeyServers, or nil if the node did not come so far as to ask one.
	KeyServers func(context.Context) []report.KeyServer
	// KeysUntil is when its saved keys run out, or zero if it has none.
	KeysUntil time.Time
	// Enrolled is set if it had its keys, and went on to read the directory.
	Enrolled bool
}

// ExplainStart says why a node did not start. It makes no call on cfg.Node.
func ExplainStart(ctx context.Context, cfg Config, start FailedStart) report.Diagnosis {
	e, err := newExam(cfg), start.Err
	switch {
	case errors.Is(err, client.ErrClock):
		e.checkServers(ctx, start.KeyServers, func(context.Context) error { return nil })
	case errors.Is(err, errkind.ErrDenied):
		e.refuse(keysCheck, err, inviteCure+" in a new folder")
	case errors.Is(err, p2p.ErrOldRelease):
		e.fail(serverCheck, "it runs the first release of Hedgerow", p2p.UpgradeAdvice)
	case start.Enrolled:
		e.fail(serverCheck, "it issues keys, but gave no list of the network's publishers and roots",
			"look at its log; if it has just started, try again")
	case start.KeyServers != nil && (errors.Is(err, client.ErrUnreachable) || errors.Is(err, context.DeadlineExceeded)):
		e.fail(serverCheck, err.Error(), serverCure)
		if !start.KeysUntil.IsZero() {
			e.keyless = true
			e.checkKeys(start.KeysUntil)
		}
	case start.NeverJoined:
		e.refuse(nodeCheck, errkind.Invalidf("%s has not joined a network", e.dir),
			inviteCure+"; or name the member's folder with --dir")
	default:
		e.refuse(nodeCheck, err, "")
	}
	if !slices.ContainsFunc(e.found.Checks, func(c report.Check) bool { return c.Result == report.CheckFailed }) {
		e.refuse(nodeCheck, err, "") // The cause has passed since.
	}
	return e.conclude()
}

// ExplainWait says what another node that is starting in dir waits for.
func ExplainWait(dir, what string) report.Diagnosis {
	var e exam
	e.pass(nodeCheck, "one is starting in %s", dir)
	e.fail(serverCheck, "the node is waiting for "+what, serverCure)
	return e.conclude()
}
