package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const (
	serverCure = `start it with "hedgerow keyserver run", or let this machine through to its port; if it has moved, give its new address with --bootstrap`
	clockCure  = `set the clock that is wrong, and keep both on network time ("timedatectl set-ntp true")`
	inviteCure = `ask the administrator for a new invite ("hedgerow keyserver invite NAME"), and join with "hedgerow node --invite TOKEN"`

	// reachabilityWait is how long a node that has just started gets to find out.
	reachabilityWait = 4 * time.Second
)

// explainStart says why the node did not start.
func (e *exam) explainStart(ctx context.Context, err error) {
	switch {
	case errors.Is(err, client.ErrClock):
		e.checkServers(ctx)
	case errors.Is(err, ErrDenied):
		e.refuse(keysCheck, err, inviteCure+" in a new folder")
	case e.directory != nil:
		e.fail(serverCheck, "it issues keys, but gave no list of the network's publishers and roots", "look at its log; if it has just started, try again")
	case e.keys != nil && (errors.Is(err, client.ErrUnreachable) || errors.Is(err, context.DeadlineExceeded)):
		e.fail(serverCheck, err.Error(), serverCure)
		if e.membership.Load() != nil {
			e.keyless = true
			e.checkKeys()
		}
	case e.host == nil && errors.Is(err, errNotJoined):
		e.refuse(nodeCheck, invalidf("%s has not joined a network", e.dir), inviteCure+"; or name the member's folder with --dir")
	default:
		e.refuse(nodeCheck, err, "")
	}
	if !slices.ContainsFunc(e.found.Checks, func(c Check) bool { return c.Result == report.CheckFailed }) {
		e.refuse(nodeCheck, err, "") // The cause has passed since.
	}
}

// explainWait reports whether the folder's holder is still starting, and if so
// says what for.
func (e *exam) explainWait() bool {
	what := readStartNote(e.dir)
	if what != "" {
		e.pass(nodeCheck, "one is starting in %s", e.dir)
		e.fail(serverCheck, "the node is waiting for "+what, serverCure)
	}
	return what != ""
}

// checkServers calls each key server, and compares the clocks.
func (e *exam) checkServers(ctx context.Context) {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	probes := e.keys.Probe(probing)
	var up, down []string
	var answered []client.Probe
	for _, p := range probes {
		switch {
		case p.Err == nil || errors.Is(p.Err, client.ErrClock):
			up, answered = append(up, fmt.Sprintf("%s answered in %s", p.Addr, roughly(p.Took))), append(answered, p)
		case p.Listed:
			down = append(down, p.Err.Error())
		}
	}
	if e.keyless = len(up) == 0; e.keyless {
		if len(down) == 0 && len(probes) > 0 {
			down = []string{probes[0].Err.Error()}
		}
		e.fail(serverCheck, strings.Join(down, "; "), serverCure)
		return
	}
	if !e.checkClock(answered) {
		e.keyless = true
	} else if err := e.checkIssuing(ctx); err != nil {
		e.keyless = true
		e.fail(serverCheck, "it answers, but issues no keys: "+err.Error(), `look at its log, and at "hedgerow status" in its folder`)
		return
	}
	if len(down) > 0 {
		e.warn(serverCheck, strings.Join(append(up, down...), "; "), "start the one that is down; while the primary is, nobody can join and no grant can change")
		return
	}
	e.pass(serverCheck, "%s", strings.Join(up, "; "))
}

// checkIssuing renews the membership, which also brings the latest grants. A
// denial is left for checkKeys.
func (e *exam) checkIssuing(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if e.directory == nil {
		return nil // The node did not start.
	}
	if err := e.refreshMembership(ctx); !errors.Is(err, ErrDenied) {
		return err
	}
	return nil
}

// checkClock reports whether some key server's clock agrees with this one.
func (e *exam) checkClock(answered []client.Probe) bool {
	describe := func(p client.Probe) string {
		way := "ahead of"
		if p.Ahead < 0 {
			way = "behind"
		}
		return fmt.Sprintf("this machine's clock is %s %s that of the key server at %s; they may differ by %s", roughly(p.Ahead.Abs()), way, p.Addr, credentials.Skew)
	}
	worst := slices.MaxFunc(answered, func(a, b client.Probe) int { return int(a.Ahead.Abs().Milliseconds() - b.Ahead.Abs().Milliseconds()) })
	agrees := slices.ContainsFunc(answered, func(p client.Probe) bool { return p.Err == nil })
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

// checkKeys reports whether the node is still a member.
func (e *exam) checkKeys() bool {
	if err := e.Err(); errors.Is(err, ErrDenied) {
		e.refuse(keysCheck, err, inviteCure+" in a new folder")
		return false
	}
	until := e.keysUntil()
	when, left := until.Local().Format(time.DateTime+" MST"), clock.System().Until(until)
	switch {
	case left < 0:
		e.fail(keysCheck, "they ran out at "+when, "they are renewed as soon as a key server answers and the clocks agree")
	case e.keyless:
		e.warn(keysCheck, fmt.Sprintf("they cannot be renewed, and run out in %s, at %s", roughly(left), when), "until then, filters that were used before go on working")
	default:
		e.pass(keysCheck, "good for %s, and renewed before then", roughly(left))
	}
	return true
}

func (e *exam) checkReachability(ctx context.Context) {
	if e.around.reach.Load() == nil {
		e.pass(reachabilityCheck, "the node and its key server are on this machine's loopback")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reachabilityWait)
	defer cancel()
	status := e.Status()
	for !e.keyless && status.Reachability == "unknown" && clock.System().Sleep(ctx, 20*time.Millisecond) {
		status = e.Status()
	}
	var addrs []string
	for _, addr := range p2p.Addrs(e.host) {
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
	case e.announces && through != "":
		e.warn(reachabilityCheck, fmt.Sprintf("nobody can dial the announced address %s, so the node is reached through %s", at, through), announceCure)
	case e.announces:
		e.fail(reachabilityCheck, fmt.Sprintf("the node is unreachable: nobody can dial the announced address %s, and no relay carries it", at), announceCure)
	case through != "":
		e.pass(reachabilityCheck, "behind a NAT or firewall, and reached through %s", through)
	default:
		e.warn(reachabilityCheck, fmt.Sprintf("the node is unreachable: nobody can dial %s, and no relay carries it, so it meets only members that it can dial", at),
			`run a relay that all can reach ("hedgerow keyserver invite NAME --relay"), or use --port-map, or forward a port and --announce it`)
	}
}

// checkFeeds looks at the node as a publisher, and at its log.
func (e *exam) checkFeeds() {
	status := e.Status()
	for _, f := range status.Feeds {
		switch {
		case e.about.Type != "" && f.Type != e.about.Type:
		case len(f.Stalled) > 0:
			e.warn(subscribersCheck, fmt.Sprintf("%s cannot be reached or cannot keep up with %s", few(f.Stalled), f.Type), `run "hedgerow doctor" there`)
		case f.Roots == 0:
			e.warn(subscribersCheck, "nobody takes the "+f.Type+" that this node publishes", "start a subscriber or a relay")
		default:
			e.pass(subscribersCheck, "this node feeds %s to %s", f.Type, counted(f.Roots, "root"))
		}
	}
	if status.Log.Error != "" {
		e.fail(logCheck, "events cannot be stored: "+status.Log.Error, "make room on the disk of "+e.dir+", or lower --retain-bytes")
	}
}

// roughly writes a duration to two or three figures.
func roughly(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	case d.Round(time.Second) >= 10*time.Minute:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	case d >= 10*time.Second:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return max(d, time.Millisecond).Round(time.Millisecond).String()
}

func counted[N int | uint64](count N, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

// few lists the first of some names.
func few(names []string) string {
	const shown = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
