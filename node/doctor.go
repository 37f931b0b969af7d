package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// Each step of an examination has its limit, so that the whole has one.
const (
	startTimeout = 8 * time.Second
	probeTimeout = 3 * time.Second
	seatTimeout  = 8 * time.Second

	defaultTrialSince = 5 * time.Minute
	defaultTrialWait  = 2 * time.Second
	maxTrialWait      = time.Minute
	// maxExamined is how many running subscriptions are looked at if none is named.
	maxExamined = 8
)

type (
	// A Complaint says what Doctor is to look into. Type and Filter name a
	// subscription; if none such runs, a trial looks back for Since and listens
	// for Wait. The zero value asks about the node and its running subscriptions.
	Complaint = api.Complaint
	// A Diagnosis is Doctor's answer, as GET /v1/doctor gives it.
	Diagnosis = report.Diagnosis
	// A Check is one finding of a Diagnosis.
	Check = report.Check
)

// The checks, each of which depends on those before it.
const (
	nodeCheck         = "node"
	serverCheck       = "key server"
	clockCheck        = "clock"
	keysCheck         = "keys"
	filterCheck       = "filter"
	reachabilityCheck = "reachability"
	parentsCheck      = "parents"
	publishersCheck   = "publishers"
	subscribersCheck  = "subscribers"
	logCheck          = "log"
	eventsCheck       = "events"
)

var checkOrder = []string{
	nodeCheck, serverCheck, clockCheck, keysCheck, filterCheck, reachabilityCheck,
	parentsCheck, publishersCheck, subscribersCheck, logCheck, eventsCheck,
}

// An exam gathers the findings about one node.
type exam struct {
	*Node
	about Complaint
	found Diagnosis
	// keyless is set if no new keys can be had, and so no trial made.
	keyless bool
}

func (e *exam) pass(name, format string, args ...any) {
	e.note(Check{Name: name, Result: report.CheckOK, Detail: fmt.Sprintf(format, args...)})
}

func (e *exam) warn(name, detail, cure string) {
	e.note(Check{Name: name, Result: report.CheckWarning, Detail: detail, Cure: cure})
}

func (e *exam) fail(name, detail, cure string) {
	e.note(Check{Name: name, Result: report.CheckFailed, Detail: detail, Cure: cure})
}

// refuse is fail for an error that may be the user's, or a denial.
func (e *exam) refuse(name string, err error, cure string) {
	c := Check{Name: name, Result: report.CheckFailed, Detail: err.Error(), Cure: cure}
	if errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid) {
		c.Code = envelopeCode(err)
	}
	e.note(c)
}

func (e *exam) note(c Check) {
	if !slices.Contains(e.found.Checks, c) {
		e.found.Checks = append(e.found.Checks, c)
	}
}

func (e *exam) conclude() Diagnosis {
	d := e.found
	slices.SortStableFunc(d.Checks, func(a, b Check) int { return slices.Index(checkOrder, a.Name) - slices.Index(checkOrder, b.Name) })
	first := func(result string) *Check {
		if i := slices.IndexFunc(d.Checks, func(c Check) bool { return c.Result == result }); i >= 0 {
			return &d.Checks[i]
		}
		return nil
	}
	d.OK, d.Problem = first(report.CheckFailed) == nil, cmp.Or(first(report.CheckFailed), first(report.CheckWarning))
	return d
}

func checkComplaint(about Complaint) (Complaint, error) {
	switch {
	case about.Type == "" && about.Filter != "":
		return about, invalidf("a filter needs a type")
	case about.Since < 0:
		return about, invalidf("since is how far to look back, such as 1h, not %s", about.Since)
	case about.Wait < 0 || about.Wait > maxTrialWait:
		return about, invalidf("wait is from 0s to %s, not %s", maxTrialWait, about.Wait)
	}
	about.Since, about.Wait = cmp.Or(about.Since, defaultTrialSince), cmp.Or(about.Wait, defaultTrialWait)
	return about, nil
}

// Doctor checks all that must hold for events to arrive, and names the first
// thing that does not, with its cure. That takes a few seconds. The error is
// ctx's, or wraps ErrInvalid for a Complaint that makes no sense; whatever is
// wrong with the node, the type or the filter is in the Diagnosis.
func (n *Node) Doctor(ctx context.Context, about Complaint) (Diagnosis, error) {
	about, err := checkComplaint(about)
	if err != nil {
		return Diagnosis{}, err
	}
	e := &exam{Node: n, about: about}
	if errors.Is(n.Err(), ErrClosed) {
		e.fail(nodeCheck, "the node has been closed", "open it again")
		return e.conclude(), nil
	}
	e.pass(nodeCheck, "%s is running", n.Name())
	e.examine(ctx)
	return e.conclude(), ctx.Err()
}

// Doctor is [Node.Doctor] for a folder in which no node runs, or none will
// start. It runs one for the while, which tries everything once, serves no HTTP
// and relays nothing. The error wraps ErrInUse if a node that has started holds
// the folder.
func Doctor(ctx context.Context, config Config, about Complaint) (Diagnosis, error) {
	about, err := checkComplaint(about)
	if err != nil {
		return Diagnosis{}, err
	}
	config.HTTP = ""
	settings, err := config.check()
	if err != nil {
		return Diagnosis{}, err
	}
	e := &exam{Node: newNode(ctx, settings), about: about}
	e.impatient = true
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err = e.start(starting, settings); err == nil {
		e.pass(nodeCheck, "none runs in %s, so one ran as %s for these checks", config.Dir, e.Name())
		e.examine(ctx)
		return e.conclude(), cmp.Or(ctx.Err(), e.Close())
	}
	defer e.release() //nolint:errcheck // the first error says more
	if !errors.Is(err, ErrInUse) {
		e.explainStart(ctx, err)
	} else if !e.explainWait() {
		return Diagnosis{}, err
	}
	return e.conclude(), ctx.Err()
}

func (e *exam) examine(ctx context.Context) {
	e.checkServers(ctx)
	if !e.checkKeys() {
		return
	}
	if e.about.Type != "" {
		e.checkType(ctx)
	} else {
		e.checkRunning()
	}
	e.checkReachability(ctx)
	e.checkFeeds()
}

func (s *httpServer) doctor(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	about := Complaint{Type: query.Get("type"), Filter: query.Get("filter")}
	err := checkQuery(r.URL.RawQuery, []string{"type", "filter", "since", "wait"})
	for name, into := range map[string]*time.Duration{"since": &about.Since, "wait": &about.Wait} {
		if text := query.Get(name); err == nil && text != "" {
			if *into, err = input.ParseDuration(text); err != nil {
				err = fmt.Errorf("%s is a duration such as 30s, not %.40q", name, text)
			}
		}
	}
	if err != nil {
		endpoint.WriteError(w, http.StatusBadRequest, err)
		return
	}
	diagnosis, err := s.node.Doctor(r.Context(), about)
	if err != nil {
		endpoint.WriteError(w, httpStatusOf(err), forClient(cmp.Or(context.Cause(r.Context()), err)))
		return
	}
	endpoint.WriteJSON(w, http.StatusOK, diagnosis)
}
