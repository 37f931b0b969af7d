package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	serverCure = `start it with "hedgerow keyserver run", or let this machine through to its port; if it has moved, give its new address with --bootstrap`
	clockCure  = `set the clock that is wrong, and keep both on network time ("timedatectl set-ntp true")`
	inviteCure = `ask the administrator for a new invite ("hedgerow keyserver invite NAME"), and join with "hedgerow node --invite TOKEN"`

	// reachabilityWait is how long a node that has just started gets to find out.
	reachabilityWait = 4 * time.Second
)

// checkServers calls each key server by probe, compares the clocks, and has checkIssuing
// see whether keys can be had.
func (e *exam) checkServers(
	ctx context.Context, probe func(context.Context) []report.KeyServer, checkIssuing func(context.Context) error,
) {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	probes := probe(probing)
	var up, down []string
	var answered []report.KeyServer
	for _, p := range probes {
		switch {
		case p.Answered:
			up, answered = append(up, fmt.Sprintf("%s answered in %s", p.Addr, roughly(p.Took))), append(answered, p)
		case p.Listed:
			down = append(down, p.Err.Error())
		}
	}
	if len(up) == 0 {
		e.keyless = true
		if len(down) == 0 && len(probes) > 0 {
			down = []string{probes[0].Err.Error()}
		}
		e.fail(serverCheck, strings.Join(down, "; "), serverCure)
		return
	}
	if !e.checkClock(answered) {
		e.keyless = true
	} else if err := checkIssuing(ctx); err != nil {
		e.keyless = true
		e.fail(serverCheck, "it answers, but issues no keys: "+err.Error(),
			`look at its log, and at "hedgerow status" in its folder`)
		return
	}
	if len(down) > 0 {
		e.warn(serverCheck, strings.Join(append(up, down...), "; "),
			"start the one that is down; while the primary is, nobody can join and no grant can change")
		return
	}
	e.pass(serverCheck, "%s", strings.Join(up, "; "))
}

// checkIssuing renews the membership, which also brings the latest grants. A
// denial is no fault of the key server, and is reported with the keys.
func (e *exam) checkIssuing(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := e.node.Renew(ctx); !errors.Is(err, errkind.ErrDenied) {
		return err
	}
	return nil
}

// checkClock reports whether some key server's clock agrees with this one.
func (e *exam) checkClock(answered []report.KeyServer) bool {
	describe := func(p report.KeyServer) string {
		way := "ahead of"
		if p.Ahead < 0 {
			way = "behind"
		}
		return fmt.Sprintf("this machine's clock is %s %s that of the key server at %s; they may differ by %s",
			roughly(p.Ahead.Abs()), way, p.Addr, credentials.Skew)
	}
	worst := slices.MaxFunc(answered, func(a, b report.KeyServer) int {
		return int(a.Ahead.Abs().Milliseconds() - b.Ahead.Abs().Milliseconds())
	})
	agrees := slices.ContainsFunc(answered, func(p report.KeyServer) bool { return p.Err == nil })
	switch {
	case !agrees:
		e.fail(clockCheck, describe(worst), clockCure)
	case worst.Ahead.Abs()-worst.Took > credentials.Skew/2:
		e.warn(clockCheck, describe(worst), clockCure)
	default:
		e.pass(clockCheck, "within %s of the key server's", roughly(worst.Ahead.Abs()+time.Millisecond))
	}
	return agrees
}

func (e *exam) checkKeys(until time.Time) {
	when, left := display.LocalTime(until), e.clock.Until(until)
	switch {
	case left < 0:
		e.fail(keysCheck, "they ran out at "+when, "they are renewed as soon as a key server answers and the clocks agree")
	case e.keyless:
		e.warn(keysCheck, fmt.Sprintf("they cannot be renewed, and run out in %s, at %s", roughly(left), when),
			"until then, filters that were used before go on working")
	default:
		e.pass(keysCheck, "good for %s, and renewed before then", roughly(left))
	}
}

func (e *exam) checkReachability(ctx context.Context) {
	status := e.node.Status()
	if status.Loopback {
		e.pass(reachabilityCheck, "the node and its key server are on this machine's loopback")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reachabilityWait)
	defer cancel()
	for !e.keyless && status.Reachability == "unknown" && e.clock.Sleep(ctx, 20*time.Millisecond) {
		status = e.node.Status()
	}
	var addrs []string
	for _, addr := range status.Addrs {
		if direct, _, _ := strings.Cut(addr, "/p2p/"); !strings.Contains(addr, "/p2p-circuit") {
			addrs = append(addrs, direct)
		}
	}
	at := strings.Join(addrs, " ")
	const announceCure = "correct --announce, or open and forward that port to the one in --listen"
	switch through := strings.Join(status.Circuits, ", "); {
	case status.Reachability == "public":
		e.pass(reachabilityCheck, "others can dial %s", at)
	case status.Reachability != "private":
		e.warn(reachabilityCheck, "no peer has yet said whether it can dial "+at, "try again in a minute")
	case status.Announced && through != "":
		e.warn(reachabilityCheck,
			fmt.Sprintf("nobody can dial the announced address %s, so the node is reached through %s", at, through), announceCure)
	case status.Announced:
		e.fail(reachabilityCheck,
			fmt.Sprintf("the node is unreachable: nobody can dial the announced address %s, and no relay carries it", at), announceCure)
	case through != "":
		e.pass(reachabilityCheck, "behind a NAT or firewall, and reached through %s", through)
	default:
		e.warn(reachabilityCheck,
			fmt.Sprintf("the node is unreachable: nobody can dial %s, and no relay carries it, so it meets only members that it can dial", at),
			`run a relay that all can reach ("hedgerow keyserver invite NAME --relay"), or use --port-map, or forward a port and --announce it`)
	}
}

// checkFeeds looks at the node as a publisher, and at its log.
func (e *exam) checkFeeds() {
	status := e.node.Status()
	for _, f := range status.Feeds {
		switch {
		case e.about.Type != "" && f.Type != e.about.Type:
		case len(f.Stalled) > 0:
			e.warn(subscribersCheck,
				fmt.Sprintf("%s cannot be reached or cannot keep up with %s", display.Few(f.Stalled), f.Type), `run "hedgerow doctor" there`)
		case f.Roots == 0:
			e.warn(subscribersCheck, "nobody takes the "+f.Type+" that this node publishes",
				"start a subscriber or a relay")
		default:
			e.pass(subscribersCheck, "this node feeds %s to %s", f.Type, display.Plural(f.Roots, "root"))
		}
	}
	if status.Log.Error != "" {
		e.fail(logCheck, "events cannot be stored: "+status.Log.Error,
			"make room on the disk of "+e.dir+", or lower --retain-bytes")
	}
}
