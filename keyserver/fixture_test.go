package keyserver

import (
	"crypto/ed25519"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

const testSchema = `
[types.quakes.attributes]
mag = { type = "number", min = -2, max = 10, step = 0.5 }
net = { type = "string" }

[types.alerts]
retain = "12h"

[types.alerts.attributes]
level = { type = "integer", min = 0, max = 7 }
`

// A fixture is a network on loopback, with a clock that a test may stop and set.
type fixture struct {
	*testing.T
	dir     string
	admin   *Admin
	server  *Server
	stopped atomic.Pointer[time.Time]

	mu      sync.Mutex
	devices []*device
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{T: t, dir: filepath.Join(t.TempDir(), "keyserver")}
	check(t, Init(f.dir, InitOptions{Schema: testSchema}))
	var err error
	f.admin, err = OpenAdmin(f.dir)
	check(t, err)
	f.admin.now = f.now
	return f
}

func (f *fixture) now() time.Time {
	if stopped := f.stopped.Load(); stopped != nil {
		return *stopped
	}
	return time.Now()
}

// advance stops the clock, d after where it stands.
func (f *fixture) advance(d time.Duration) { f.stopped.Store(new(f.now().Add(d))) }

func (f *fixture) run(config Config) *fixture {
	f.Helper()
	config.Dir = f.dir
	server, err := start(f.Context(), config, f.now)
	check(f.T, err)
	f.Cleanup(func() { check(f.T, server.Close()) })
	f.server = server
	f.hangUp()
	return f
}

// hangUp closes the devices' connections to an earlier run of the server. On a busy machine a device may not have
// noticed yet that such a connection was reset, and would send its next request there.
func (f *fixture) hangUp() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, d := range f.devices {
		_ = d.host.Network().ClosePeer(f.server.host.ID()) // Closing one that was reset may fail.
	}
}

func (f *fixture) slot() uint64 { return f.server.calendar.Slot(f.now()) }

func (f *fixture) invite(name string, g Grants) client.Invite {
	f.Helper()
	token, err := f.admin.Invite(name, g, 0)
	check(f.T, err)
	invite, err := client.ParseInvite(token)
	check(f.T, err)
	return invite
}

// A device is a peer that knows where the key server is.
type device struct {
	*client.Client
	t     *testing.T
	host  host.Host
	addrs []ma.Multiaddr
}

func (f *fixture) device() *device {
	f.Helper()
	addrs, err := f.admin.inviteAddrs()
	check(f.T, err)
	_, key, err := ed25519.GenerateKey(nil)
	check(f.T, err)
	h, err := p2p.NewHost(env.Env{}, key, p2p.DefaultListen(nil), nil)
	check(f.T, err)
	f.Cleanup(func() { h.Close() })
	return f.track(&device{client.New(clock.System(), h, f.admin.state.settings.Network, [][]ma.Multiaddr{addrs}), f.T, h, addrs})
}

// track has a device hang up whenever the server is run again.
func (f *fixture) track(d *device) *device {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.devices = append(f.devices, d)
	return d
}

func (f *fixture) member(name string, g Grants) *device {
	f.Helper()
	d := f.device()
	if refusal := d.ask(joinRequest(f.invite(name, g).Secret)).GetRefusal(); refusal != nil {
		f.Fatal(refusal)
	}
	return d
}

// greeted opens a stream and reads the server's greeting.
func (d *device) greeted() network.Stream {
	d.t.Helper()
	id, err := p2p.Dial(d.t.Context(), d.host, d.addrs)
	check(d.t, err)
	stream, err := d.host.NewStream(d.t.Context(), id, wire.KeysProtocol)
	check(d.t, err)
	check(d.t, wire.Read(stream, &wire.KeyGreeting{}, wire.MaxHello))
	return stream
}

// ask goes round the client, which would check the clock and wait when told to.
func (d *device) ask(req *wire.KeyRequest) *wire.KeyResponse {
	d.t.Helper()
	stream := d.greeted()
	defer stream.Close()
	check(d.t, wire.Write(stream, req))
	resp := &wire.KeyResponse{}
	check(d.t, wire.Read(stream, resp, wire.MaxKeyResponse))
	return resp
}

func joinRequest(secret []byte) *wire.KeyRequest {
	return &wire.KeyRequest{Ask: &wire.KeyRequest_Membership{Membership: &wire.MembershipRequest{InviteSecret: secret}}}
}

func readerRequest(filter string, slots ...uint64) *wire.KeyRequest {
	return &wire.KeyRequest{Ask: &wire.KeyRequest_Reader{Reader: &wire.ReaderRequest{Type: "quakes", Filter: filter, Epochs: wireEpochs(slots)}}}
}

func writerRequest(slots ...uint64) *wire.KeyRequest {
	return &wire.KeyRequest{Ask: &wire.KeyRequest_Writer{Writer: &wire.WriterRequest{Type: "quakes", Epochs: wireEpochs(slots)}}}
}

func subscribe(grants ...string) Grants { return Grants{Subscribe: grants} }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks an error's words, and its kind unless that is nil.
func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %q, want one of kind %v that says %q", err, kind, words)
	}
}

func wantRefusal(t *testing.T, resp *wire.KeyResponse, cause wire.KeyRefusal_Cause, words string) {
	t.Helper()
	refusal := resp.GetRefusal()
	if refusal == nil || refusal.GetCause() != cause || !strings.Contains(refusal.GetMessage(), words) {
		t.Fatalf("got refusal %v, want %v that says %q", refusal, cause, words)
	}
	if resp.GetMembership() != nil || len(resp.GetReaders())+len(resp.GetWriters()) > 0 {
		t.Fatal("the refusal came with keys")
	}
}

// inSlots returns epochs of the first generation.
func inSlots(slots ...uint64) (epochs []credentials.Epoch) {
	for _, slot := range slots {
		epochs = append(epochs, credentials.Epoch{Slot: slot})
	}
	return epochs
}

func wireEpochs(slots []uint64) (epochs []*wire.Epoch) {
	for _, epoch := range inSlots(slots...) {
		epochs = append(epochs, epoch.Wire())
	}
	return epochs
}
