package keyserver

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/replication"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// replica starts one, on a machine of its own, and returns its spent token.
func (f *fixture) replica(name string, staleAfter time.Duration) (*fixture, string) {
	f.Helper()
	token, err := f.admin.AddReplica(name, staleAfter)
	check(f.T, err)
	r := &fixture{T: f.T, dir: f.TempDir(), network: f.network}
	if f.network != nil {
		r.machine = f.network.NewMachine()
	}
	r.run(Config{Follow: token}).openAdmin()
	return r, token
}

// at returns the same device, asking only one server.
func (d *device) at(f *fixture) *device {
	addrs, err := p2p.ParseAddrs(f.server.Addrs())
	check(d.t, err)
	c := client.New(f.env().Clock, d.host, f.server.current().folder.Initial.Network, p2p.Group(addrs))
	return f.remember(&device{c, d.t, d.host, addrs})
}

func (f *fixture) await(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); <-time.After(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("gave up waiting until", what)
		}
	}
}

func (f *fixture) image() (all store.Image) {
	f.Helper()
	check(f.T, f.server.current().folder.DB.View(func(t store.Tx) (err error) {
		all, _, err = t.ImageAfter(nil)
		return err
	}))
	return all
}

func sameEntry(a, b *wire.StoreEntry) bool { return proto.Equal(a, b) }

func (f *fixture) catchUp(primary *fixture) {
	f.Helper()
	now := f.now()
	f.await("the replica has the primary's state", func() bool {
		return !f.server.current().follower.Status().Heard.Before(now) &&
			slices.EqualFunc(f.image(), primary.image(), sameEntry)
	})
}

// health returns what the server's HTTP routes say of it.
func (f *fixture) health() (code int, body string, status report.Status) {
	get := func(path string) *httptest.ResponseRecorder {
		answer := httptest.NewRecorder()
		routes(f.server.current()).ServeHTTP(answer, httptest.NewRequestWithContext(f.Context(), http.MethodGet, path, nil))
		return answer
	}
	health := get("/healthz")
	check(f.T, json.Unmarshal(get("/v1/status").Body.Bytes(), &status))
	return health.Code, health.Body.String(), status
}

func TestAReplicaIssuesWhatThePrimaryWouldAndDecidesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	r, _ := f.replica("second", 0)
	alice := f.member("alice", Grants{Publish: []string{"quakes"}})
	r.catchUp(f)
	want, got := alice.ask(writerRequest(f.slot())), alice.at(r).ask(writerRequest(f.slot()))
	if len(got.GetWriters()) != 1 || !proto.Equal(got, want) || r.server.current().host.ID() == f.server.current().host.ID() {
		t.Errorf("the replica %s answers %v", r.server.current().host.ID(), got.GetRefusal())
	}

	invite, newcomer := f.invite("bob", subscribe("quakes")), f.device()
	r.catchUp(f)
	wantRefusal(t, newcomer.at(r).ask(joinRequest(invite.Secret)), wire.KeyRefusal_FAILED, "need the primary")
	wantRefusal(t, newcomer.at(r).ask(joinRequest(nil)), wire.KeyRefusal_FAILED, "has not heard of this member")
	wantRefusal(t, alice.at(r).ask(readerRequest("", f.slot())), wire.KeyRefusal_FAILED, "has no grant")
	both := client.New(clock.System(), newcomer.host, invite.Network, p2p.Group(slices.Concat(newcomer.at(r).addrs, newcomer.addrs)))
	_, err := both.Membership(t.Context(), invite.Secret)
	check(t, err)

	_, err = r.admin.Invite("carol", Grants{}, 0)
	wantError(t, err, ErrInvalid, f.server.current().host.ID().String())

	check(t, f.admin.Revoke("alice"))
	r.catchUp(f)
	wantRefusal(t, alice.at(r).ask(writerRequest(f.slot())), wire.KeyRefusal_DENIED, "revoked")
	check(t, r.server.current().auditor.Write())
	audit, err := r.admin.Audit(AuditQuery{})
	audit = slices.DeleteFunc(audit, func(e AuditEntry) bool { return e.Action != "issue" })
	if err != nil || len(audit) != 1 || audit[0].Member != "alice" {
		t.Errorf("the replica's audit log has the issues %+v, want only its own: %v", audit, err)
	}
}

func TestAnyBucketIsReplicatedAndOnlyChangesAreSent(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		r, _ := f.replica("second", 0)
		// The bucket stands for one that a later release adds, so it is written as raw entries.
		write := func(entries ...*wire.StoreEntry) {
			t.Helper()
			check(t, f.server.current().folder.DB.Update(func(tx store.Tx) (err error) {
				for _, e := range entries {
					e.Bucket = "later"
					err = errors.Join(err, tx.Apply(e))
				}
				return err
			}))
			r.catchUp(f)
		}
		sequence := func(n uint64) *wire.StoreEntry { return &wire.StoreEntry{Value: binary.BigEndian.AppendUint64(nil, n)} }
		record := func(key string, value []byte) *wire.StoreEntry {
			return &wire.StoreEntry{Key: []byte(key), Value: value}
		}
		large := bytes.Repeat([]byte("x"), replication.PartBytes)
		write(sequence(0), record("0", large), record("1", large), record("2", large))
		before := f.image()
		changes := []*wire.StoreEntry{sequence(7), {Key: []byte("1"), Deleted: true}, record("2", []byte("short"))}
		write(changes...)
		check(t, r.server.current().folder.DB.View(func(tx store.Tx) error {
			all, got, err := tx.ImageAfter(before)
			holdsLarge := slices.ContainsFunc(all, func(e *wire.StoreEntry) bool { return bytes.Equal(e.GetValue(), large) })
			if !slices.EqualFunc(got, changes, sameEntry) || !holdsLarge {
				t.Errorf("%d changes did not give the replica the primary's bucket", len(got))
			}
			return err
		}))
		write(&wire.StoreEntry{Deleted: true})
		if slices.ContainsFunc(r.image(), func(e *wire.StoreEntry) bool { return e.GetBucket() == "later" }) {
			t.Error("the replica still has the bucket")
		}
	})
}

func TestAReplicaOutOfTouchStopsIssuingEvenAcrossARestart(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice := f.member("alice", subscribe("quakes"))
		r, _ := f.replica("second", time.Hour)
		restart := func() {
			check(t, r.server.Close())
			r.run(Config{})
		}
		check(t, f.server.Close())
		r.advance(59 * time.Minute)
		restart()
		if code, _, _ := r.health(); alice.at(r).ask(joinRequest(nil)).GetMembership() == nil || code != http.StatusOK {
			t.Fatal("the replica stopped early")
		}
		r.advance(2 * time.Minute)
		for range 2 {
			wantRefusal(t, alice.at(r).ask(joinRequest(nil)), wire.KeyRefusal_FAILED, "has stopped issuing")
			if code, body, status := r.health(); code != http.StatusServiceUnavailable || !strings.Contains(body, "1h0m0s") || status.Replica.Stopped == "" {
				t.Errorf("its health is %d %s, and its status %+v", code, body, status.Replica)
			}
			restart()
		}
		f.run(Config{})
		r.await("the replica issues again", func() bool { return alice.at(r).ask(joinRequest(nil)).GetMembership() != nil })
	})
}

func TestAReplicaNeverGoesBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*fixture)
		clock  time.Duration
	}{
		"a copy from before a rotation": {func(f *fixture) { check(f.T, f.admin.Rotate()) }, 0},
		"a copy with a slow clock":      {func(f *fixture) { f.invite("alice", Grants{}) }, -time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, f *fixture) {
				f.run(Config{})
				r, _ := f.replica("second", 0)
				path := filepath.Join(f.dir, store.DatabaseName)
				var old bytes.Buffer
				check(t, f.server.current().folder.DB.View(func(tx store.Tx) error {
					_, err := tx.WriteTo(&old)
					return err
				}))
				f.advance(time.Second)
				c.change(f)
				r.catchUp(f)
				reached := r.server.current().cache.Policy().Revision
				check(t, f.server.Close())
				check(t, os.WriteFile(path, old.Bytes(), 0o600))
				f.advance(time.Second)
				f.machine.StepClock(c.clock)
				f.run(Config{})
				r.await("the replica objects", func() bool {
					_, _, status := r.health()
					return strings.Contains(status.Replica.Trouble, "older than this replica's")
				})
				if now, err := r.server.current().cache.Refresh(); err != nil || now.Revision != reached {
					t.Errorf("the replica left revision %d: %v", reached, err)
				}
			})
		})
	}
}

func TestAReplicasTokenWorksOnceAndIsNoInvite(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		r, spent := f.replica("second", 0)
		expired, err := f.admin.AddReplica("third", 0)
		check(t, err)
		invite := f.invite("alice", Grants{}).Token()
		f.advance(2 * replication.TokenLife)
		for token, words := range map[string]string{
			spent:                            "already used",
			expired:                          "expired at",
			invite:                           "not a replica's token",
			replication.TokenPrefix + invite: "does not know this token",
			spent[:len(spent)-3]:             "cut short",
		} {
			dir := t.TempDir()
			_, err := Start(t.Context(), Config{Dir: dir, Follow: token, Env: f.env()})
			wantError(t, err, nil, words)
			if store.FindStateFile(dir) != "" {
				t.Errorf("%s, yet the folder has state", words)
			}
		}
		_, err = Start(t.Context(), Config{Dir: f.dir, Follow: expired, Env: f.env()})
		wantError(t, err, ErrInvalid, "holds the primary")
		check(t, r.server.Close())
		r.run(Config{Follow: spent})

		// Nor does a member get the state by asking for it.
		d := f.member("bob", Grants{})
		stream, err := d.host.NewStream(t.Context(), f.server.current().host.ID(), wire.ReplicaProtocol)
		check(t, err)
		defer stream.Close()
		check(t, wire.Write(stream, &wire.ReplicaRequest{Nonce: []byte("nonce")}))
		var reply wire.ReplicaReply
		check(t, wire.Read(stream, &reply, wire.MaxReplicaReply))
		if reply.GetRefusal() == "" || reply.GetChanges() != nil || reply.GetWelcome() != nil {
			t.Errorf("a member was sent %v", &reply)
		}
	})
}

func TestARemovedReplicaIsNotUsedAndStops(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		alice := f.member("alice", subscribe("quakes"))
		r, _ := f.replica("second", 0)
		check(t, r.server.Close())
		_, err := f.admin.RemoveReplica("second")
		check(t, err)
		p, err := f.server.current().cache.Refresh()
		check(t, err)
		check(t, f.server.Close())

		// It has not been told, so it would still issue.
		r.run(Config{})
		_, err = alice.at(r).Membership(t.Context(), nil)
		check(t, err)
		alice.Follow(p.Bulletin, alice.at(r).addrs)
		if _, err = alice.Membership(t.Context(), nil); err == nil {
			t.Error("a node that had the bulletin used the removed replica")
		}

		f.run(Config{})
		r.await("the replica is told", func() bool {
			progress, err := store.Read(r.server.current().folder.DB, store.Tx.Progress)
			check(t, err)
			return progress.Removed
		})
		wantRefusal(t, alice.at(r).ask(joinRequest(nil)), wire.KeyRefusal_FAILED, "has been removed")
		check(t, r.server.Close())
		_, err = Promote(r.dir)
		wantError(t, err, ErrInvalid, "was removed")
	})
}

func TestAReplicaDoesNotWaitForAPrimaryOfTheFirstRelease(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		token, err := f.run(Config{}).admin.AddReplica("second", 0)
		check(t, err)
		f.server.current().host.RemoveStreamHandler(wire.ReplicaProtocol)
		f.server.current().host.SetStreamHandler("/hedgerow/replica/1", func(network.Stream) { t.Error("the old protocol was spoken") })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err = Start(ctx, Config{Dir: t.TempDir(), Follow: token, Env: f.env()})
		wantError(t, err, p2p.ErrOldRelease, "the primary at ")
		check(t, ctx.Err())
	})
}
