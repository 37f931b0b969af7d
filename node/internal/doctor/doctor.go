// Package doctor finds out why events do not arrive. It has no more access to the node
// than any Go program: see [Node].
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Each step of an examination has its limit, so that the whole has one.
const (
	probeTimeout = 3 * time.Second
	seatTimeout  = 8 * time.Second

	defaultTrialSince = 5 * time.Minute
	defaultTrialWait  = 2 * time.Second
	maxTrialWait      = time.Minute
	// maxExamined is how many running subscriptions are looked at if none is named.
	maxExamined = 8
)

// A Node is what the doctor needs of a node. The methods are those of node.Node, which
// documents them, except Try. Package node implements that by its exported API alone.
type Node interface {
	Name() string
	Err() error
	Status() report.Status
	Schema() string
	LatestSchema(ctx context.Context) string
	RetiredTypes() []string
	Renew(ctx context.Context) error
	KeyServers(ctx context.Context) []report.KeyServer
	Relays(ctx context.Context) []report.Relay
	Directory(typ string) report.Directory
	// Try starts an unlisted subscription.
	Try(ctx context.Context, typ, filter string, since time.Time) (Trial, error)
}

// Config says what to examine.
type Config struct {
	Node  Node
	About api.Complaint
	// Dir is the node's folder.
	Dir   string
	Clock clock.Clock
}

// The checks, each of which depends on those before it.
const (
	nodeCheck         = "node"
	serverCheck       = "key server"
	clockCheck        = "clock"
	keysCheck         = "keys"
	filterCheck       = "filter"
	pastCheck         = "past"
	relaysCheck       = "relays"
	reachabilityCheck = "reachability"
	parentsCheck      = "parents"
	publishersCheck   = "publishers"
	subscribersCheck  = "subscribers"
	logCheck          = "log"
	eventsCheck       = "events"
)

var checkOrder = []string{
	nodeCheck, serverCheck, clockCheck, keysCheck, filterCheck, pastCheck, reachabilityCheck, relaysCheck,
	parentsCheck, publishersCheck, subscribersCheck, logCheck, eventsCheck,
}

// An exam gathers the findings about one node.
type exam struct {
	node  Node
	about api.Complaint
	dir   string
	clock clock.Clock
	found report.Diagnosis
	// keyless is set if no new keys can be had, and so no trial made.
	keyless bool
}

func (e *exam) pass(name, format string, args ...any) {
	e.note(report.Check{Name: name, Result: report.CheckOK, Detail: fmt.Sprintf(format, args...)})
}

func (e *exam) warn(name, detail, cure string) {
	e.note(report.Check{Name: name, Result: report.CheckWarning, Detail: detail, Cure: cure})
}

func (e *exam) fail(name, detail, cure string) {
	e.note(report.Check{Name: name, Result: report.CheckFailed, Detail: detail, Cure: cure})
}

// refuse is fail for an error that may be the user's, or a denial.
func (e *exam) refuse(name string, err error, cure string) {
	c := report.Check{Name: name, Result: report.CheckFailed, Detail: err.Error(), Cure: cure}
	switch {
	case errors.Is(err, errkind.ErrDenied):
		c.Code = api.CodeDenied
	case errors.Is(err, errkind.ErrInvalid):
		c.Code = api.CodeInvalid
	}
	e.note(c)
}

func (e *exam) note(c report.Check) {
	if !slices.Contains(e.found.Checks, c) {
		e.found.Checks = append(e.found.Checks, c)
	}
}

func (e *exam) conclude() report.Diagnosis {
	d := e.found
	slices.SortStableFunc(d.Checks, func(a, b report.Check) int {
		return slices.Index(checkOrder, a.Name) - slices.Index(checkOrder, b.Name)
	})
	first := func(result string) *report.Check {
		if i := slices.IndexFunc(d.Checks, func(c report.Check) bool { return c.Result == result }); i >= 0 {
			return &d.Checks[i]
		}
		return nil
	}
	d.OK, d.Problem = first(report.CheckFailed) == nil, cmp.Or(first(report.CheckFailed), first(report.CheckWarning))
	return d
}

// CheckComplaint fills in the defaults, and refuses a complaint that makes no sense.
func CheckComplaint(about api.Complaint) (api.Complaint, error) {
	switch {
	case about.Type == "" && about.Filter != "":
		return about, errkind.Invalidf("a filter needs a type")
	case about.Since < 0:
		return about, errkind.Invalidf("since is how far to look back, such as 1h, not %s", about.Since)
	case about.Wait < 0 || about.Wait > maxTrialWait:
		return about, errkind.Invalidf("wait is from 0s to %s, not %s", maxTrialWait, about.Wait)
	}
	about.Since, about.Wait = cmp.Or(about.Since, defaultTrialSince), cmp.Or(about.Wait, defaultTrialWait)
	return about, nil
}

func newExam(cfg Config) *exam {
	return &exam{node: cfg.Node, about: cfg.About, dir: cfg.Dir, clock: cfg.Clock}
}

// Examine checks a node that its user has opened.
func Examine(ctx context.Context, cfg Config) report.Diagnosis {
	e := newExam(cfg)
	if errors.Is(e.node.Err(), errkind.ErrClosed) {
		e.fail(nodeCheck, "the node has been closed", "open it again")
		return e.conclude()
	}
	e.pass(nodeCheck, "%s is running", e.node.Name())
	e.examine(ctx)
	return e.conclude()
}

// ExamineTemporary checks a node that was started only for that.
func ExamineTemporary(ctx context.Context, cfg Config) report.Diagnosis {
	e := newExam(cfg)
	e.pass(nodeCheck, "none runs in %s, so one ran as %s for these checks", e.dir, e.node.Name())
	e.examine(ctx)
	return e.conclude()
}

func (e *exam) examine(ctx context.Context) {
	e.checkServers(ctx, e.node.KeyServers, e.checkIssuing)
	if err := e.node.Err(); errors.Is(err, errkind.ErrDenied) {
		e.refuse(keysCheck, err, inviteCure+" in a new folder")
		return
	}
	e.checkKeys(e.node.Status().KeysUntil)
	if e.about.Type != "" {
		e.checkType(ctx)
	} else {
		e.checkRunning(ctx)
	}
	e.checkReachability(ctx)
	e.checkRelays(ctx)
	e.checkFeeds()
}
