package member_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/overlay"
)

const (
	eventType   = "events"
	eventSchema = `[types.events.attributes]
x = { type = "integer", min = 0, max = 7, use = "route" }
`
	retention = time.Hour
)

// Every script begins two minutes before an epoch ends.
var scriptStart = time.Date(2030, 1, 1, 0, 58, 0, 0, time.UTC)

// A network runs the members of one script in virtual time. Frames take no time, and are encoded, verified and
// opened as a node would do it. All members share one directory.
type network struct {
	t        *testing.T
	keys     *fixture.Network
	space    *credentials.Space
	secrets  *feed.Secrets
	verifier *feed.Verifier
	now      time.Time

	hosts       []*host
	view        member.View
	feedRecords []*directory.Record
	feedNames   map[feed.ID]string
	losses      []loss

	transcript strings.Builder
	showFrames bool
}

// A host is a member together with what a node would hold for it. Its disk and checkpoints outlast a restart.
type host struct {
	name        string
	statement   *cert.Member
	disk        disk
	checkpoints map[credentials.Credential]dissemination.Checkpoint
	// feeds counts the feeds that it has opened.
	feeds int
	process
}

// A process is the part of a host that a restart replaces.
type process struct {
	core core
	// Frames for a dead member fail to be sent, unless its death is unnoticed. Then they vanish.
	dead, unnoticed bool
	streams         map[*host]stream

	filter   string
	options  member.Options
	keys     []*wire.ReaderKeys
	readers  map[credentials.Epoch]*feed.Reader
	wasReady bool

	writer    *feed.Writer
	published uint64
	recorded  time.Time
}

type stream struct {
	*feed.Encoder
	*feed.Decoder
}

// A loss says which frames never arrive. An empty field matches anything.
type loss struct{ from, to, kind string }

func (l loss) matches(from, to, kind string) bool {
	return cmp.Or(l.from, from) == from && cmp.Or(l.to, to) == to && cmp.Or(l.kind, kind) == kind
}

func newNetwork(t *testing.T) *network {
	keys := fixture.New(t, eventSchema)
	return &network{
		t: t, keys: keys, space: keys.Space(eventType), now: scriptStart,
		secrets: feed.NewSecrets(), verifier: feed.NewVerifier(keys.Authority), feedNames: map[feed.ID]string{},
	}
}

func (n *network) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *network) say(format string, args ...any) {
	fmt.Fprintf(&n.transcript, "%5.1fs %s\n", n.now.Sub(scriptStart).Seconds(), fmt.Sprintf(format, args...))
}

func (n *network) epoch() credentials.Epoch { return n.keys.Epoch(n.now) }

func (n *network) living() []*host {
	return slices.DeleteFunc(slices.Clone(n.hosts), func(h *host) bool { return h.dead })
}

func (n *network) hostOf(id peer.ID) *host {
	return n.hosts[slices.IndexFunc(n.hosts, func(h *host) bool { return h.statement.Peer == id })]
}

func (n *network) newHost(name string, relay bool) *host {
	types := []string{eventType}
	h := &host{
		name:        name,
		statement:   &cert.Member{Peer: n.keys.Member(name).Peer, Relay: relay, SeatTypes: types, PublishTypes: types},
		disk:        disk{},
		checkpoints: map[credentials.Credential]dissemination.Checkpoint{},
	}
	n.hosts = append(n.hosts, h)
	return h
}

// start gives a host a new process, which knows only what the directory and its disk say.
func (n *network) start(h *host) {
	h.process = process{
		core:    newCore(h.name+n.now.String(), h.statement, &n.view, n.now),
		streams: map[*host]stream{},
		readers: map[credentials.Epoch]*feed.Reader{},
	}
	for _, other := range n.hosts {
		delete(other.streams, h)
	}
	for _, record := range n.feedRecords {
		h.core.record(record)
	}
	if h.statement.Relay {
		n.startRelay(h)
	}
}

// giveKeys adds the keys of one more epoch to a member's subscription.
func (n *network) giveKeys(h *host, epoch credentials.Epoch) {
	if h.statement.Relay {
		h.keys = append(h.keys, n.keys.Issuer.Relay(n.space, epoch, h.statement.Peer))
	} else {
		keys := n.keys.Member(h.name).ReaderKeys(epoch, eventType, h.filter)
		reader, err := feed.NewReader(n.space, keys, n.secrets)
		n.check(err)
		h.keys, h.readers[epoch] = append(h.keys, keys), reader
	}
	n.check(h.core.subscribe(n.space, h.keys, h.options))
}

func (n *network) recordFeed(h *host, f *feed.Feed, last uint64, closed bool) {
	state := &directory.Feed{Feed: f, Last: last, Closed: closed, Heard: n.now}
	record := &directory.Record{Author: h.statement, Feed: state, Expires: f.Ends.Add(retention)}
	h.recorded, n.feedRecords = n.now, append(n.feedRecords, record)
	n.spread(record)
}

func (n *network) spread(record *directory.Record) {
	n.view.Put(record)
	for _, h := range n.living() {
		h.core.record(record)
	}
}

func (n *network) pass(d time.Duration) {
	for until := n.now.Add(d); n.now.Before(until); {
		n.now = n.now.Add(overlay.TickInterval)
		for _, h := range n.living() {
			h.core.setTime(n.now)
		}
		for _, h := range n.living() {
			if h.writer != nil && n.now.Sub(h.recorded) >= directory.FeedRefresh {
				n.recordFeed(h, h.writer.Feed(), h.published, false)
			}
			h.core.tick(n.now, n.epoch())
		}
		n.settle()
	}
}

// settle carries out what the members ask for, each in its turn, until none asks for more.
func (n *network) settle() {
	for range 1000 {
		busy := false
		for _, h := range n.living() {
			if n.perform(h, h.core.drain()) {
				busy = true
			}
		}
		if !busy {
			return
		}
	}
	n.t.Fatal("the members never fall quiet")
}

// perform reports whether there was anything to do.
func (n *network) perform(h *host, out member.Output) bool {
	for _, id := range out.Silent {
		n.say("%s hangs up on %s, which is silent", h.name, n.hostOf(id).name)
	}
	for _, id := range out.Shun {
		n.say("%s shuns %s", h.name, n.hostOf(id).name)
	}
	for _, send := range out.Sends {
		n.carry(h, n.hostOf(send.To), send.Message)
	}
	for _, a := range out.Announces {
		n.announce(h, a.Record)
	}
	for _, d := range out.Derives {
		h.core.derived(d, n.derive(d))
	}
	for _, s := range out.Stores {
		n.say("%s stores %s: %s", h.name, n.feedNames[s.Feed.ID], describeBatches(s.Batches))
		h.disk.store(s)
		h.core.stored(s, h.disk.held(s.Feed.ID))
	}
	for _, f := range out.Fetches {
		result := h.disk.fetch(f)
		n.say("%s reads %s from disk: %s", h.name, n.feedNames[f.Feed.ID], describeBatches(result.Batches))
		h.core.fetched(f, result)
	}
	for _, lack := range out.Keys {
		n.say("%s asks for the keys of epoch %d", h.name, lack.Epoch.Slot-n.keys.Epoch(scriptStart).Slot+1)
	}
	for _, notice := range out.Notices {
		n.consume(h, notice)
	}
	if !h.wasReady && h.core.ready() {
		h.wasReady = true
		n.say("%s is ready", h.name)
	}
	return len(out.Sends)+len(out.Announces)+len(out.Derives)+len(out.Stores)+len(out.Fetches)+len(out.Notices) > 0
}

func (n *network) carry(from, to *host, m feed.Message) {
	kind, fate := kindOf(m.Frame), ""
	switch {
	case to.dead && !to.unnoticed:
		fate = " (cannot connect)"
		from.core.peerDown(to.statement.Peer)
	case to.dead, slices.ContainsFunc(n.losses, func(l loss) bool { return l.matches(from.name, to.name, kind) }):
		fate = " (lost)"
	}
	if n.showFrames && kind != "heartbeat" {
		n.say("  %s -> %s: %s%s", from.name, to.name, strings.TrimSpace(kind+" "+n.describeFrame(m)), fate)
	}
	if fate != "" {
		return
	}
	s, open := from.streams[to]
	if !open {
		s = stream{feed.NewEncoder(), n.verifier.NewDecoder()}
		from.streams[to] = s
	}
	if m.Frame.GetPull() != nil && m.Feed != nil {
		n.verifier.Expect(m.Feed)
	}
	verified, err := s.Decode(s.Encode(m))
	n.check(err)
	to.core.receive(from.statement, verified)
}

func (n *network) announce(h *host, record *wire.RootRecord) {
	if record.GetRequest() == nil {
		n.say("%s withdraws its root", h.name)
	} else {
		n.say("%s announces a root with %s", h.name, count(int(record.GetChildren()), "child", "children"))
	}
	n.spread(&directory.Record{Author: h.statement, Root: &directory.Root{
		Peer:     h.statement.Peer,
		Slot:     record.GetSlot(),
		Request:  record.GetRequest(),
		Children: int(record.GetChildren()),
		Relay:    h.statement.Relay,
	}})
	if record.GetRequest() != nil {
		h.core.announced(record)
	}
}

func (n *network) derive(d dissemination.Derive) (secrets []*tag.Secret) {
	for _, token := range d.Tokens {
		secret, err := n.secrets.Get(d.Feed, []byte(token))
		n.check(err)
		secrets = append(secrets, secret)
	}
	return secrets
}

func (n *network) consume(h *host, notice member.Notice) {
	switch {
	case notice.Checkpoint != nil:
		h.checkpoints[notice.Via] = *notice.Checkpoint
		n.say("%s saves a checkpoint: %s", h.name, n.describeCheckpoint(*notice.Checkpoint))
	case notice.Gap != nil:
		n.say("%s is told of %s", h.name, n.describeGap(*notice.Gap))
	default:
		for _, e := range notice.Events {
			opened, err := h.readers[notice.Feed.Epoch].Open(notice.Feed, e.Event, e.Via)
			n.check(err)
			n.say("%s delivers %s #%d %s", h.name, n.feedNames[notice.Feed.ID], e.Seq, opened.Attributes)
		}
		h.core.consumed(notice)
	}
}

// A disk holds the batches of each feed. No script leaves a hole in one.
type disk map[feed.ID][]*feed.Batch

func (d disk) store(s dissemination.Store) { d[s.Feed.ID] = append(d[s.Feed.ID], s.Batches...) }

func (d disk) held(id feed.ID) dissemination.Range {
	batches := d[id]
	return dissemination.Range{After: batches[0].After, Through: endOf(batches[len(batches)-1])}
}

func (d disk) fetch(f dissemination.Fetch) (result dissemination.Fetched) {
	for _, b := range d[f.Feed.ID] {
		switch {
		case !f.Since.IsZero() && b.Count > 0 && b.Events[b.Count-1].Time < f.Since.UnixNano():
			result.Older = b.Last()
		case endOf(b) > f.After:
			result.Batches = append(result.Batches, b)
		}
	}
	return result
}

// endOf counts a feed's close as one more number.
func endOf(b *feed.Batch) uint64 {
	if b.Final {
		return b.Last() + 1
	}
	return b.Last()
}
