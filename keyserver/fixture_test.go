package keyserver

import (
	"crypto/ed25519"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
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

// A fixture is a network with one key server, either on loopback or on a simulated machine.
type fixture struct {
	*testing.T
	dir    string
	admin  *Admin
	server *Server

	// network and machine are nil on loopback, where a test cannot move the clock.
	network *simnet.Network
	machine *simnet.Machine
	stopped atomic.Pointer[time.Time]

	mu      sync.Mutex
	devices []*device
}

// newFixture creates a network on real sockets, in real time.
func newFixture(t *testing.T) *fixture {
	t.Helper()
	return (&fixture{T: t}).create()
}

// simulate runs a test in virtual time, with a new network on a simulated machine. The test also fails if a server
// leaves a goroutine behind.
func simulate(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		// Virtual time starts in 2000, and a restore takes its generation from the seconds since 2020.
		time.Sleep(time.Until(time.Date(2030, time.January, 1, 0, 20, 0, 0, time.UTC)))
		simulated := simnet.New()
		test(t, (&fixture{T: t, network: simulated, machine: simulated.NewMachine()}).create())
	})
}

// neighbour creates another network on the same machine, and so on the same clock.
func (f *fixture) neighbour() *fixture {
	return (&fixture{T: f.T, network: f.network, machine: f.machine}).create()
}

func (f *fixture) create() *fixture {
	f.Helper()
	f.dir = filepath.Join(f.TempDir(), "keyserver")
	check(f.T, Init(f.dir, InitOptions{Schema: testSchema, Env: f.env()}))
	f.openAdmin()
	return f
}

func (f *fixture) openAdmin() {
	f.Helper()
	admin, err := OpenAdmin(f.dir)
	check(f.T, err)
	admin.now = f.now
	f.admin = admin
}

func (f *fixture) env() env.Env {
	if f.machine == nil {
		return env.Env{}
	}
	e := f.machine.Env()
	e.Clock = clock.New(f.now)
	return e
}

func (f *fixture) now() time.Time {
	if stopped := f.stopped.Load(); stopped != nil {
		return *stopped
	}
	if f.machine == nil {
		return time.Now()
	}
	return f.machine.Now().Round(0)
}

// stopClock keeps the clock from running, so that no rate limit refills except in advance. The server still answers
// requests, but does nothing that it would do by the clock.
func (f *fixture) stopClock() { f.stopped.Store(new(f.now())) }

// advance lets d pass on the machine's clock. The machine sleeps through most of a long time, which costs no CPU. It
// is awake for the end of it, so that its hosts have dropped their old connections before the test goes on.
func (f *fixture) advance(d time.Duration) {
	if f.stopped.Load() != nil {
		f.stopped.Store(new(f.now().Add(d)))
		return
	}
	awake := min(d, 2*clock.WakeInterval)
	f.machine.StepClock(d - awake)
	time.Sleep(awake)
}

func (f *fixture) run(config Config) *fixture {
	f.Helper()
	config.Dir, config.Env = f.dir, f.env()
	server, err := Start(f.Context(), config)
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
		_ = d.host.Network().ClosePeer(f.server.current().host.ID()) // Closing one that was reset may fail.
	}
}

func (f *fixture) slot() uint64 { return f.server.current().calendar.Slot(f.now()) }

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
	way, err := store.Read(f.admin.folder.DB, f.admin.wayIn)
	check(f.T, err)
	addrs := way.Addrs
	_, key, err := ed25519.GenerateKey(nil)
	check(f.T, err)
	h, err := p2p.NewHost(f.env(), key, p2p.DefaultListen(nil), nil)
	check(f.T, err)
	f.Cleanup(func() { h.Close() })
	c := client.New(f.env().Clock, h, f.admin.folder.Initial.Network, [][]ma.Multiaddr{addrs})
	return f.remember(&device{c, f.T, h, addrs})
}

// remember has a device hang up whenever the server is run again.
func (f *fixture) remember(d *device) *device {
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
