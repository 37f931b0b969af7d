package keyserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
)

// replica starts one, with a clock of its own, and returns its spent token.
func (f *fixture) replica(name string, staleAfter time.Duration) (*fixture, string) {
	f.Helper()
	token, err := f.admin.AddReplica(name, staleAfter)
	check(f.T, err)
	r := (&fixture{T: f.T, dir: f.TempDir()}).run(Config{Follow: token})
	r.admin, err = OpenAdmin(r.dir)
	check(f.T, err)
	return r, token
}

// at returns the same device, asking only one server.
func (d *device) at(f *fixture) *device {
	addrs, err := p2p.ParseAddrs(f.server.Addrs())
	check(d.t, err)
	return f.track(&device{client.New(clock.System(), d.host, f.server.state.settings.Network, p2p.Group(addrs)), d.t, d.host, addrs})
}

func (f *fixture) await(what string, holds func() bool) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); <-time.After(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatal("gave up waiting until", what)
		}
	}
}

func (f *fixture) image() (all image) {
	f.Helper()
	check(f.T, f.server.state.store.view(func(t transaction) (err error) {
		all, _, err = t.imageAfter(nil)
		return err
	}))
	return all
}

func (f *fixture) catchUp(primary *fixture) {
	f.Helper()
	now := f.now()
	f.await("the replica has the primary's state", func() bool {
		return !f.server.follower.progress.Load().Heard.Before(now) &&
			slices.EqualFunc(f.image(), primary.image(), func(a, b *wire.StoreEntry) bool { return proto.Equal(a, b) })
	})
}

func (f *fixture) health() (code int, body string, status api.Status) {
	health, page := httptest.NewRecorder(), httptest.NewRecorder()
	f.server.handleHealth(health, nil)
	f.server.handleStatus(page, nil)
	check(f.T, json.Unmarshal(page.Body.Bytes(), &status))
	return health.Code, health.Body.String(), status
}

func TestAReplicaIssuesWhatThePrimaryWouldAndDecidesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	r, _ := f.replica("second", 0)
	alice := f.member("alice", Grants{Publish: []string{"quakes"}})
	r.catchUp(f)
	want, got := alice.ask(writerRequest(f.slot())), alice.at(r).ask(writerRequest(f.slot()))
	if len(got.GetWriters()) != 1 || !proto.Equal(got, want) || r.server.host.ID() == f.server.host.ID() {
		t.Errorf("the replica %s answers %v", r.server.host.ID(), got.GetRefusal())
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
	wantError(t, err, ErrInvalid, f.server.host.ID().String())

	check(t, f.admin.Revoke("alice"))
	r.catchUp(f)
	wantRefusal(t, alice.at(r).ask(writerRequest(f.slot())), wire.KeyRefusal_DENIED, "revoked")
	check(t, r.server.writeIssues())
	audit, err := r.admin.Audit(AuditQuery{})
	if err != nil || len(audit) != 1 || audit[0].Member != "alice" {
		t.Errorf("the replica's audit log has %+v, want only what it issued: %v", audit, err)
	}
}

func TestAnyBucketIsReplicatedAndOnlyChangesAreSent(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	r, _ := f.replica("second", 0)
	write := func(change func(transaction) error) {
		t.Helper()
		check(t, f.server.state.store.update(change))
		r.catchUp(f)
	}
	write(func(tx transaction) error {
		_, err := tx.tx.CreateBucket([]byte("later"))
		for i := 0; i < 3 && err == nil; i++ {
			err = put(tx, "later", fmt.Sprint(i), strings.Repeat("x", partBytes))
		}
		return err
	})
	before := f.image()
	write(func(tx transaction) error {
		check(t, tx.bucket("later").SetSequence(7))
		check(t, tx.bucket("later").Delete([]byte("1")))
		return put(tx, "later", "2", "short")
	})
	check(t, r.server.state.store.view(func(tx transaction) error {
		_, changes, err := tx.imageAfter(before)
		check(t, err)
		text, err := get[string](tx, "later", "2")
		if later := tx.bucket("later"); len(changes) != 3 || later.Sequence() != 7 || later.Get([]byte("1")) != nil ||
			*text != "short" || len(later.Get([]byte("0"))) < partBytes {
			t.Errorf("%d changes did not give the replica the primary's bucket", len(changes))
		}
		return err
	}))
	write(func(tx transaction) error { return tx.tx.DeleteBucket([]byte("later")) })
}

func TestAReplicaOutOfTouchStopsIssuingEvenAcrossARestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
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
			t.Parallel()
			f := newFixture(t).run(Config{})
			r, _ := f.replica("second", 0)
			path := filepath.Join(f.dir, storeName)
			var old bytes.Buffer
			check(t, f.server.state.store.view(func(tx transaction) error {
				_, err := tx.tx.WriteTo(&old)
				return err
			}))
			f.advance(time.Second)
			c.change(f)
			r.catchUp(f)
			reached := r.server.policy.Load().Revision
			check(t, f.server.Close())
			check(t, os.WriteFile(path, old.Bytes(), 0o600))
			f.advance(time.Second + c.clock)
			f.run(Config{})
			r.await("the replica objects", func() bool {
				_, _, status := r.health()
				return strings.Contains(status.Replica.Trouble, "older than this replica's")
			})
			if now, err := r.server.readPolicy(); err != nil || now.Revision != reached {
				t.Errorf("the replica left revision %d: %v", reached, err)
			}
		})
	}
}

func TestAReplicasTokenWorksOnceAndIsNoInvite(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	r, spent := f.replica("second", 0)
	expired, err := f.admin.AddReplica("third", 0)
	check(t, err)
	invite := f.invite("alice", Grants{}).Token()
	f.advance(2 * replicaTokenLife)
	for token, words := range map[string]string{
		spent:                       "already used",
		expired:                     "expired at",
		invite:                      "not a replica's token",
		replicaTokenPrefix + invite: "does not know this token",
		spent[:len(spent)-3]:        "cut short",
	} {
		dir := t.TempDir()
		_, err := Start(t.Context(), Config{Dir: dir, Follow: token})
		if wantError(t, err, nil, words); findStateFile(dir) != "" {
			t.Errorf("%s, yet the folder has state", words)
		}
	}
	_, err = Start(t.Context(), Config{Dir: f.dir, Follow: expired})
	wantError(t, err, ErrInvalid, "holds the primary")
	check(t, r.server.Close())
	r.run(Config{Follow: spent})

	// Nor does a member get the state by asking for it.
	d := f.member("bob", Grants{})
	stream, err := callPrimary(t.Context(), d.host, d.addrs)
	check(t, err)
	if _, entries, err := r.server.fetchChanges(stream); err == nil || len(entries) > 0 {
		t.Errorf("a member was sent %d entries: %v", len(entries), err)
	}
}

func TestARemovedReplicaIsNotUsedAndStops(t *testing.T) {
	t.Parallel()
	f := newFixture(t).run(Config{})
	alice := f.member("alice", subscribe("quakes"))
	r, _ := f.replica("second", 0)
	check(t, r.server.Close())
	_, err := f.admin.RemoveReplica("second")
	check(t, err)
	p, err := f.server.readPolicy()
	check(t, err)
	check(t, f.server.Close())

	// It has not been told, so it would still issue.
	r.run(Config{})
	_, err = alice.at(r).Membership(t.Context(), nil)
	check(t, err)
	alice.Follow(p.bulletin, alice.at(r).addrs)
	if _, err = alice.Membership(t.Context(), nil); err == nil {
		t.Error("a node that had the bulletin used the removed replica")
	}

	f.run(Config{})
	r.await("the replica is told", func() bool { return r.server.follower.progress.Load().Removed })
	wantRefusal(t, alice.at(r).ask(joinRequest(nil)), wire.KeyRefusal_FAILED, "has been removed")
	check(t, r.server.Close())
	_, err = Promote(r.dir)
	wantError(t, err, ErrInvalid, "was removed")
}

// BenchmarkReplicaStep is what one change costs the primary, for each replica.
func BenchmarkReplicaStep(b *testing.B) {
	const members = 10_000
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	s := newStore(filepath.Join(b.TempDir(), storeName))
	must(createStore(s.path, &settings{}))
	must(s.update(func(t transaction) error {
		for i := range members {
			m := &memberRecord{Member: Member{Name: fmt.Sprint("member ", i), Grants: []Grant{{Type: "quakes", Filter: "mag >= 4.5"}}}}
			m.InviteHash = hashSecret([]byte(m.Name))
			must(t.putMember(m))
			must(t.putInvite(m))
		}
		return nil
	}))
	var sent image
	step := func(t transaction) (err error) {
		sent, _, err = t.imageAfter(sent)
		return err
	}
	must(s.view(step))
	for b.Loop() {
		must(s.view(step))
	}
}
