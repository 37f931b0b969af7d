package member_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/member"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// TestTranscripts plays each script in testdata, and compares what the members do with what is recorded there.
// testdata/README.md lists the commands. After a deliberate change of the protocol, record again with
//
//	go test ./internal/member -run Transcripts -rewrite
func TestTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		if !strings.HasSuffix(path, ".txt") {
			return
		}
		n := newNetwork(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			command := commands[d.Cmd]
			if command == nil {
				d.Fatalf(t, "unknown command %q", d.Cmd)
			}
			n.transcript.Reset()
			n.showFrames, n.showRecords = !d.HasArg("quiet"), d.HasArg("records")
			command(n, d)
			n.settle()
			if n.transcript.Len() == 0 {
				return "ok"
			}
			return n.transcript.String()
		})
	})
}

var commands = map[string]func(*network, *datadriven.TestData){
	"add":        (*network).add,
	"advertise":  (*network).advertise,
	"publish":    (*network).publish,
	"subscribe":  (*network).subscribe,
	"renew":      (*network).renew,
	"drop":       (*network).drop,
	"heal":       func(n *network, _ *datadriven.TestData) { n.losses = nil },
	"tick":       func(n *network, d *datadriven.TestData) { n.pass(n.duration(d.CmdArgs[0].Key)) },
	"turn-epoch": (*network).turnEpoch,
	"kill":       (*network).kill,
	"disk":       (*network).setDisk,
	"pause":      func(n *network, d *datadriven.TestData) { n.subject(d).paused = true },
	"read":       (*network).resumeReading,
	"restart":    func(n *network, d *datadriven.TestData) { n.start(n.subject(d)) },
}

// subject returns the member that a command names first.
func (n *network) subject(d *datadriven.TestData) *host {
	i := slices.IndexFunc(n.hosts, func(h *host) bool { return h.name == d.CmdArgs[0].Key })
	if i < 0 {
		d.Fatalf(n.t, "no member is called %q", d.CmdArgs[0].Key)
	}
	return n.hosts[i]
}

func (n *network) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	n.check(err)
	return d
}

func (n *network) add(d *datadriven.TestData) {
	for _, arg := range d.CmdArgs {
		if arg.Key != "quiet" {
			n.start(n.newHost(arg.Key, slices.Contains(arg.Vals, "relay")))
		}
	}
}

func (n *network) advertise(d *datadriven.TestData) {
	h := n.subject(d)
	if h.publisher == nil {
		h.publisher = h.core.Publisher(eventType)
	}
	n.giveWriterKeys(h)
	n.changeFeed(h)
	h.publisher.Recorded()
}

func (n *network) publish(d *datadriven.TestData) {
	h := n.subject(d)
	for line := range strings.Lines(d.Input) {
		event := strings.TrimSpace(line)
		sealed := h.writer.Seal(h.writer.Prepare(n.keys.Values(eventType, event)), []byte(event), nil, n.now)
		h.publisher.Publish(h.writer.Sign(h.published, []*feed.Event{sealed}, false), nil)
		h.published++
		n.settle()
	}
}

func (n *network) subscribe(d *datadriven.TestData) {
	h := n.subject(d)
	options := member.Options{Ordered: d.HasArg("ordered")}
	if since, given := d.Arg("since"); given {
		options.Since = n.now.Add(-n.duration(since.Vals[0]))
	}
	if d.HasArg("durable") {
		h.cursor = member.NewCursor(h.saved, options.Since, n.now, 0)
		options.Cursor = h.cursor
	}
	h.filter = d.Input
	n.startSubscription(h, options)
}

// startRelay has a relay take a seat that contains everything, and store what comes.
func (n *network) startRelay(h *host) {
	held := map[feed.ID]dissemination.Range{}
	for id := range h.disk {
		held[id] = h.disk.held(id)
	}
	n.startSubscription(h, member.Options{Keep: true, Since: n.now.Add(-retention), Held: held})
}

func (n *network) renew(d *datadriven.TestData) {
	epoch := n.epoch()
	if d.HasArg("next") {
		epoch.Slot++
	}
	h := n.subject(d)
	n.giveKeys(h, epoch)
	n.check(h.core.Renewed(h.subscription, n.space, n.schedule()))
}

func (n *network) drop(d *datadriven.TestData) {
	var l loss
	d.MaybeScanArgs(n.t, "from", &l.from)
	d.MaybeScanArgs(n.t, "to", &l.to)
	d.MaybeScanArgs(n.t, "kind", &l.kind)
	n.losses = append(n.losses, l)
}

// turnEpoch lets the rest of the epoch pass without showing its frames. Each publisher then changes its feed.
func (n *network) turnEpoch(d *datadriven.TestData) {
	show := n.showFrames
	n.showFrames = false
	n.pass(n.now.Truncate(time.Hour).Add(time.Hour).Sub(n.now))
	n.showFrames = show
	for _, h := range n.living() {
		if h.writer == nil {
			continue
		}
		if !d.HasArg("keyless") {
			n.giveWriterKeys(h)
		}
		n.changeFeed(h)
	}
}

func (n *network) resumeReading(d *datadriven.TestData) {
	h := n.subject(d)
	h.paused = false
	n.read(h)
}

func (n *network) kill(d *datadriven.TestData) {
	h := n.subject(d)
	h.dead, h.unnoticed = true, d.HasArg("silently")
	if h.unnoticed {
		return
	}
	for _, other := range n.living() {
		other.core.PeerDown(h.statement.Peer)
	}
}

func (n *network) giveWriterKeys(h *host) {
	h.publisher.SetList(n.keys.List(eventType, n.epoch().Generation))
	h.publisher.Keys.Replace([]*wire.WriterKeys{n.keys.Member(h.name).WriterKeys(n.epoch(), eventType)}, n.epoch())
}

// changeFeed makes the change that the publisher asks for.
func (n *network) changeFeed(h *host) {
	keys, needed := h.publisher.NextChange(n.schedule(), n.now)
	if !needed {
		return
	}
	if h.writer != nil {
		h.publisher.Publish(h.writer.Sign(h.published, nil, true), nil)
	}
	if keys == nil {
		h.writer = nil
		h.publisher.Close()
		return
	}
	previous, start := h.publisher.NextHeader(n.now)
	writer, err := n.keys.Member(h.name).Start(keys, previous, start)
	n.check(err)
	h.writer, h.published = writer, 0
	h.feeds++
	n.feeds = append(n.feeds, writer.Feed())
	n.feedNames[writer.Feed().ID] = fmt.Sprintf("%s/%d", h.name, h.feeds)
	if n.showRecords && previous.ID != (feed.ID{}) {
		n.say("%s follows %s", n.feedNames[writer.Feed().ID], n.feedNames[previous.ID])
	}
	h.publisher.Switch(writer.Feed(), retention, n.now)
}

func (n *network) setDisk(d *datadriven.TestData) {
	h := n.subject(d)
	h.diskFull = d.HasArg("full")
	h.core.Storage().Sync() // A node does this for its next event or flush.
}
