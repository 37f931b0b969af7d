package member_test

import (
	"cmp"
	"crypto/sha256"
	"errors"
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
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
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

	hosts   []*host
	view    member.View
	records []*directory.Record
	// feeds has all that have been opened, in order.
	feeds     []*feed.Feed
	feedNames map[feed.ID]string
	losses    []loss

	transcript  strings.Builder
	showFrames  bool
	showRecords bool
}

// A host is a member together with what a node would hold for it. Its disk and saved cursor outlast a restart.
type host struct {
	name      string
	statement *cert.Member
	disk      disk
	diskFull  bool
	saved     member.Bookmark
	// feeds counts the feeds that it has opened.
	feeds int
	process
}

// A process is the part of a host that a restart replaces.
type process struct {
	core *member.Member
	// Frames for a dead member fail to be sent, unless its death is unnoticed. Then they vanish.
	dead, unnoticed bool
	streams         map[*host]stream

	filter       string
	subscription *member.Subscription
	cursor       *member.Cursor
	wasReady     bool
	// paused is set while the subscriber does not read.
	paused bool

	publisher *member.Publisher
	writer    *feed.Writer
	published uint64
	// record is the latest of the open feed, and spreadAt when the directory last passed one on.
	record   member.Head
	spreadAt time.Time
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
		name:      name,
		statement: &cert.Member{Peer: n.keys.Member(name).Peer, Relay: relay, SeatTypes: types, PublishTypes: types},
		disk:      disk{},
	}
	n.hosts = append(n.hosts, h)
	return h
}

// start gives a host a new process, which knows only what the directory and its disk say.
func (n *network) start(h *host) {
	core := member.New(member.Config{
		Self:      h.statement.Peer,
		ContactOf: func(peer.ID) []byte { return nil },
		Degree:    2,
		Mode:      dissemination.Multicredential,
		Relay:     h.statement.Relay,
		View:      &n.view,
		Seed:      sha256.Sum256([]byte(h.name + n.now.String())),
		Drops:     &drops.Counter{},
	}, n.now)
	core.SetTime(n.now)
	h.process = process{core: core, streams: map[*host]stream{}}
	for _, other := range n.hosts {
		delete(other.streams, h)
	}
	for _, record := range n.records {
		h.core.Record(record)
	}
	if h.statement.Relay {
		record := &directory.Record{Author: h.statement, Relay: &directory.Relay{}}
		n.records = append(n.records, record)
		n.spread(record)
		n.startRelay(h)
	}
}

func (n *network) schedule() member.Schedule {
	return member.Schedule{Calendar: credentials.Calendar{Length: time.Hour}, Prefetch: 1}
}

func (n *network) startSubscription(h *host, options member.Options) {
	options.NewReader = func(space *credentials.Space, keys *wire.ReaderKeys) (*feed.Reader, error) {
		return feed.NewReader(space, keys, n.secrets)
	}
	h.subscription = member.NewSubscription(options)
	n.giveKeys(h, n.epoch())
	n.check(h.core.Subscribe(h.subscription, n.space))
}

// giveKeys adds the keys of one more epoch to a member's subscription.
func (n *network) giveKeys(h *host, epoch credentials.Epoch) {
	var keys *wire.ReaderKeys
	if h.statement.Relay {
		keys = n.keys.Issuer.Relay(n.space, epoch, h.statement.Peer)
	} else {
		keys = n.keys.Member(h.name).ReaderKeys(epoch, eventType, h.filter)
	}
	h.subscription.AddKeys(n.space, []*wire.ReaderKeys{keys})
}

// putHead takes a record from a publisher. A script's directory passes on at once
// that a feed has opened or closed, but how far it has come only every ten seconds.
func (n *network) putHead(h *host, r member.Head) {
	if n.showRecords {
		state := map[bool]string{false: "open", true: "closed"}[r.Over]
		n.say("%s puts %s on record: %s at #%d", h.name, n.feedNames[r.Feed.ID], state, r.Last)
	}
	opens := r.Feed != h.record.Feed
	h.record = r
	if opens || r.Over {
		n.spreadHead(h, r)
	}
}

func (n *network) spreadHead(h *host, r member.Head) {
	state := &directory.Feed{Feed: r.Feed, Last: r.Last, Closed: r.Over, Heard: n.now}
	record := &directory.Record{Author: h.statement, Feed: state, Expires: r.Feed.Ends.Add(retention)}
	n.records = slices.DeleteFunc(n.records, func(old *directory.Record) bool { return old.Key() == record.Key() })
	h.spreadAt, n.records = n.now, append(n.records, record)
	n.spread(record)
}

func (n *network) spread(record *directory.Record) {
	n.view.Put(record)
	for _, h := range n.living() {
		h.core.Record(record)
	}
}

func (n *network) pass(d time.Duration) {
	for until := n.now.Add(d); n.now.Before(until); {
		n.now = n.now.Add(member.TickInterval)
		for _, h := range n.living() {
			h.core.SetTime(n.now)
		}
		for _, h := range n.living() {
			if h.writer != nil && n.now.Sub(h.spreadAt) >= directory.FeedRefresh {
				n.spreadHead(h, h.record)
			}
			h.core.Tick(n.schedule(), n.now)
		}
		n.settle()
	}
}

// settle carries out what the members ask for, each in its turn, until none asks for more.
func (n *network) settle() {
	for range 1000 {
		busy := false
		for _, h := range n.living() {
			if n.perform(h, h.core.Drain()) {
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
	for _, r := range out.Heads {
		n.putHead(h, r)
	}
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
		n.announce(h, a)
	}
	for _, d := range out.Derives {
		h.core.Derived(d, n.derive(d))
	}
	if out.Write {
		n.write(h)
	}
	for _, f := range out.Fetches {
		result := h.disk.fetch(f)
		n.say("%s reads %s from disk: %s", h.name, n.feedNames[f.Feed.ID], describeBatches(result.Batches))
		h.core.Storage().Fetched(f, result)
	}
	for _, list := range out.Lists {
		h.core.Storage().Listed(list, n.list(h.disk, list.Query))
	}
	for _, lack := range out.Keys {
		n.say("%s asks for the keys of epoch %d", h.name, lack.Epoch.Slot-n.keys.Epoch(scriptStart).Slot+1)
	}
	for _, notice := range out.Notices {
		if notice.Checkpoint != nil && !h.paused {
			n.say("%s saves a checkpoint: %s", h.name, n.describeCheckpoint(*notice.Checkpoint))
		}
	}
	if h.subscription != nil {
		n.read(h)
	}
	return out.Write || len(out.Sends)+len(out.Announces)+len(out.Heads)+len(out.Derives)+len(out.Fetches)+len(out.Lists)+len(out.Notices) > 0
}

func (n *network) write(h *host) {
	storage := h.core.Storage()
	for more := true; more; {
		w := storage.BeginWrite()
		var err error
		held := make([]dissemination.Range, len(w.Stores))
		for i, s := range w.Stores {
			verb := "stores"
			if h.diskFull {
				verb, err = "fails to store", errors.New("the disk is full")
			} else {
				h.disk.store(s)
			}
			n.say("%s %s %s: %s", h.name, verb, n.feedNames[s.Feed.ID], describeBatches(s.Batches))
			held[i] = h.disk.held(s.Feed.ID)
		}
		more = storage.EndWrite(w, held, err)
	}
}

func (n *network) carry(from, to *host, m feed.Message) {
	kind, fate := kindOf(m.Frame), ""
	switch {
	case to.dead && !to.unnoticed:
		fate = " (cannot connect)"
		from.core.PeerDown(to.statement.Peer)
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
	to.core.Receive(from.statement, verified)
}

func (n *network) announce(h *host, a overlay.Announce) {
	record := a.Record
	if record.GetRequest() == nil {
		n.say("%s withdraws its root", h.name)
	} else {
		n.say("%s announces a root with %s", h.name, count(int(record.GetChildren()), "child", "children"))
	}
	n.spread(&directory.Record{Author: h.statement, Root: &overlay.Root{
		Peer:     h.statement.Peer,
		Slot:     record.GetSlot(),
		Request:  record.GetRequest(),
		Children: int(record.GetChildren()),
		Relay:    h.statement.Relay,
	}})
	if record.GetRequest() != nil {
		h.core.Announced(a, false)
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

// read has a subscriber deal with all that is in its inbox, and save its cursor.
func (n *network) read(h *host) {
	for inbox := h.subscription.Inbox; !h.paused; {
		item, found := inbox.Peek(h.core.Consumed)
		if !found {
			break
		}
		if item.Milestone == member.CaughtUp {
			n.say("%s has caught up", h.name)
			inbox.Skip()
			continue
		}
		n.deliver(h, item)
		if ticket := inbox.Take(); h.cursor != nil {
			h.cursor.Finish(ticket, ticket)
		}
	}
	if h.cursor != nil {
		h.saved = h.cursor.Snapshot()
	}
	if !h.wasReady && h.subscription.Ready() {
		h.wasReady = true
		n.say("%s is ready", h.name)
	}
}

func (n *network) deliver(h *host, item member.Item) {
	if item.Gap != nil {
		n.say("%s is told of %s", h.name, n.describeGap(*item.Gap))
		return
	}
	reader, err := item.Keys.Reader()
	n.check(err)
	opened, err := reader.Open(item.Feed, item.Event, item.Via)
	n.check(err)
	n.say("%s delivers %s #%d %s%s", h.name, n.feedNames[item.Feed.ID], item.Seq, opened.Attributes, when(item.Late, ", late"))
}

// A disk holds the batches of each feed, in order.
type disk map[feed.ID][]*feed.Batch

func (d disk) store(s dissemination.Store) {
	batches := append(d[s.Feed.ID], s.Batches...)
	slices.SortStableFunc(batches, func(a, b *feed.Batch) int { return cmp.Compare(a.After, b.After) })
	d[s.Feed.ID] = slices.CompactFunc(batches, func(a, b *feed.Batch) bool { return a.After == b.After })
}

// held returns the last unbroken range.
func (d disk) held(id feed.ID) (r dissemination.Range) {
	for _, b := range d[id] {
		if b.After != r.Through {
			r.After = b.After
		}
		r.Through = endOf(b)
	}
	return r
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

// list returns all of one publisher's feeds that a query asks for, as one page.
func (n *network) list(d disk, q feed.Query) *feed.Page {
	page := &feed.Page{}
	for _, f := range n.feeds {
		if batches := d[f.ID]; len(batches) > 0 && f.Publisher == q.Publisher {
			if !f.Started.After(q.From) {
				page.Feeds = nil
			}
			page.Feeds = append(page.Feeds, feed.Listed{Feed: f, Head: batches[len(batches)-1].Head()})
		}
	}
	return page
}

// endOf counts a feed's close as one more number.
func endOf(b *feed.Batch) uint64 {
	if b.Final {
		return b.Last() + 1
	}
	return b.Last()
}
