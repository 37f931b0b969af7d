package conformance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/simnet"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// The first release wrote testdata/state. Its reader has a rule's grant, quakes: mag >= 4, and is in the publisher's
// audience. Its durable name has read the first of four events. The third is for the audience, and the fourth has a
// requirement. One member has been revoked, and an invite to publish is still open.
const (
	savedState = "testdata/state"
	loopback   = "/ip4/127.0.0.1/tcp/0"
	durable    = "tremors"
)

// notes go with the state folders.
type notes struct {
	Written time.Time `json:"written"`
	// Invite is still open.
	Invite string `json:"invite"`
}

// A site runs the nodes and key servers of state folders.
type site struct {
	*testing.T
	ctx context.Context
	dir string
	env env.Env
	// listen is where each of them listens.
	listen string
	// bootstrap has the addresses of all that have been started.
	bootstrap []string
}

// newSite returns an empty site on this machine.
func newSite(t *testing.T) *site {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return &site{T: t, ctx: ctx, dir: t.TempDir(), listen: loopback}
}

// simulate runs a test on a copy of some saved folders, in virtual time that starts at
// a date. The folders remember addresses that may be anybody's by now, which does no
// harm on a simulated network.
func simulate(t *testing.T, folders string, date time.Time, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(date))
		s := newSite(t)
		s.env, s.listen = simnet.New().NewMachine().Env(), "/ip4/127.0.0.1/udp/0/quic-v1"
		copyState(t, s.dir, folders)
		test(t, s)
	})
}

func (s *site) path(name ...string) string { return filepath.Join(s.dir, filepath.Join(name...)) }

func (s *site) log(name string) *slog.Logger {
	return slog.New(slog.NewTextHandler(s.Output(), nil)).With("in", name)
}

func (s *site) keyServer(name, follow string) *keyserver.Server {
	s.Helper()
	server, err := keyserver.Start(s.ctx, keyserver.Config{Dir: s.path(name), Listen: []string{s.listen}, Follow: follow, Log: s.log(name), Env: s.env})
	check(s, err)
	s.Cleanup(func() { check(s, server.Close()) })
	s.bootstrap = append(s.bootstrap, server.Addrs()...)
	return server
}

// startNode returns a function that waits until the node is open.
func (s *site) startNode(name, invite string) func() *node.Node {
	s.Helper()
	h, err := p2p.NewHost(s.env, fixture.New(s, quakesSchema).Member(name).Key, []ma.Multiaddr{ma.StringCast(s.listen)}, nil)
	check(s, err)
	config := node.Config{
		Dir: s.path(name), Invite: invite, Host: h, Bootstrap: s.bootstrap[:min(1, len(s.bootstrap))], Log: s.log(name), Env: s.env,
	}
	s.bootstrap = append(s.bootstrap, p2p.Addrs(h)...)
	var n *node.Node
	opened := make(chan struct{})
	go func() {
		defer close(opened)
		n, err = node.Open(s.ctx, config)
	}()
	s.Cleanup(func() {
		defer h.Close()
		<-opened
		if err == nil {
			check(s, n.Close())
		}
	})
	return func() *node.Node {
		s.Helper()
		<-opened
		check(s, err)
		return n
	}
}

func (s *site) node(name, invite string) *node.Node {
	s.Helper()
	return s.startNode(name, invite)()
}

func quake(number int) string { return fmt.Sprintf(`{"mag":5,"net":"ak","note":"%d"}`, number) }

// expect reads the next events, and fails at a gap.
func (s *site) expect(sub *node.Subscription, want ...string) {
	s.Helper()
	var got []string
	for event, err := range sub.Events(s.ctx) {
		check(s, err)
		got = append(got, string(event.Payload))
		if len(got) == len(want) {
			break
		}
	}
	if !slices.Equal(got, want) {
		s.Fatalf("got %q, want %q", got, want)
	}
}

// copyState gives the files the modes that Git does not keep.
func copyState(t testing.TB, to, from string) {
	check(t, fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || strings.HasSuffix(name, ".lock"):
			return err
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(to, name), 0o700)
		}
		return os.WriteFile(filepath.Join(to, name), must(os.ReadFile(filepath.Join(from, name))), 0o600)
	}))
}

func savedNotes(t *testing.T) notes { return stored[notes](t, "state/notes.json") }

// savedSite returns a site on this machine with a copy of the saved folders.
func savedSite(t *testing.T) (*site, notes) {
	saved := savedNotes(t)
	s := newSite(t)
	copyState(t, s.dir, savedState)
	return s, saved
}

func (s *site) savedKeyServer() {
	// The replica is not started here.
	must(must(keyserver.OpenAdmin(s.path("keyserver"))).RemoveReplica("replica"))
	s.keyServer("keyserver", "")
}

func TestWithNoKeyServerSavedKeysOpenTheLogAndSealNothing(t *testing.T) {
	saved := savedNotes(t)
	simulate(t, savedState, saved.Written.Add(time.Minute), func(t *testing.T, s *site) {
		// Each waits for the other to stand in for the directory.
		awaitPublisher := s.startNode("publisher", "")
		reader, publisher := s.node("reader", ""), awaitPublisher()
		sub, err := reader.Subscribe(s.ctx, quakes, readerWants, node.Durable(durable))
		check(t, err)
		s.expect(sub, quake(2), quake(3), quake(4))

		// The publisher's keys are for locks that are no longer made.
		err = publisher.Publish(s.ctx, quakes, node.Event{Payload: []byte(quake(5))})
		if err == nil || !strings.Contains(err.Error(), "waiting for the key server") {
			t.Errorf("publishing gave %v", err)
		}
	})
}

func TestTheSavedCursorResumesFromTheSavedLog(t *testing.T) {
	saved := savedNotes(t)
	for name, lose := range map[string]func(*site){
		"with its records":    func(*site) {},
		"without its records": func(s *site) { check(s, os.Remove(s.path("keyserver", "feeds.log"))) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, savedState, saved.Written.Add(time.Minute), func(t *testing.T, s *site) {
				lose(s)
				s.savedKeyServer()
				publisher, reader := s.node("publisher", ""), s.node("reader", "")
				sub, err := reader.Subscribe(s.ctx, quakes, readerWants, node.Durable(durable), node.Until(time.Now()))
				check(t, err)
				var got []string
				for event, err := range sub.Events(s.ctx) {
					// With no relay to ask, nobody can say who else has published.
					if gap, isGap := errors.AsType[*node.GapError](err); isGap && gap.Publisher == "" && name != "with its records" {
						continue
					}
					check(t, err)
					got = append(got, string(event.Payload))
				}
				if want := []string{quake(2), quake(3), quake(4)}; !slices.Equal(got, want) {
					t.Fatalf("got %q, want %q", got, want)
				}
				check(t, sub.Close())

				// The cursor is now of the new format, and a new feed follows the old one.
				check(t, publisher.Publish(s.ctx, quakes, node.Event{Payload: []byte(quake(5))}))
				sub, err = reader.Subscribe(s.ctx, quakes, readerWants, node.Durable(durable))
				check(t, err)
				s.expect(sub, quake(5))
			})
		})
	}
}

func TestTheSavedKeyServerServesItsMembersAndItsInviteYearsLater(t *testing.T) {
	saved := savedNotes(t)
	simulate(t, savedState, saved.Written.Add(3*365*24*time.Hour), func(t *testing.T, s *site) {
		s.savedKeyServer()
		reader, newcomer := s.node("reader", ""), s.node("newcomer", saved.Invite)
		if allowed, err := reader.AllowedBy(s.ctx); err != nil || len(allowed) != 1 {
			t.Errorf("the reader is in the audiences %v, %v", allowed, err)
		}
		sub, err := reader.Subscribe(s.ctx, quakes, "mag >= 4")
		check(t, err)
		check(t, newcomer.Publish(s.ctx, quakes, node.Event{Payload: []byte(quake(5))}))
		s.expect(sub, quake(5))
	})
}

func TestTheSavedNetworkSurvivesARekey(t *testing.T) {
	saved := savedNotes(t)
	for _, restored := range []bool{false, true} {
		simulate(t, savedState, saved.Written.Add(time.Minute), func(t *testing.T, s *site) {
			if restored {
				_, err := keyserver.Restore(s.path("keyserver"), s.path("backup"), keyserver.RestoreOptions{Force: true})
				check(t, err)
			}
			admin := must(keyserver.OpenAdmin(s.path("keyserver")))
			before := len(must(admin.Audit(keyserver.AuditQuery{})))
			check(t, admin.NewRecoveryKey(s.path("recovery.key"), ""))
			// The replica has yet to show a key of its own, so a thief of the folder could pass for it.
			if rekeyed := must(admin.Rekey(s.path("recovery.key"))); len(rekeyed.RemovedReplicas) != 1 {
				t.Errorf("got %+v", rekeyed)
			}
			if result := must(admin.VerifyAudit()); len(result.Faults) > 0 || result.Entries <= before {
				t.Errorf("the audit log had %d entries, and now %+v", before, result)
			}
			if plan := must(admin.Apply(must(admin.Export()), keyserver.ApplyOptions{Prune: true})); len(plan.Changes) > 0 {
				t.Errorf("its own policy changes it: %+v", plan)
			}
			s.keyServer("keyserver", "")
			s.node("publisher", "")
			sub, err := s.node("reader", "").Subscribe(s.ctx, quakes, readerWants, node.Durable(durable))
			check(t, err)
			s.expect(sub, quake(2), quake(3), quake(4))
		})
	}
}

func TestTheSavedReplicaAndBackupHoldTheNetwork(t *testing.T) {
	saved := savedNotes(t)
	simulate(t, savedState, saved.Written.Add(time.Minute), func(t *testing.T, s *site) {
		restored, err := keyserver.Restore(s.path("restored"), s.path("backup"), keyserver.RestoreOptions{})
		if err != nil || !slices.Equal(restored.Voided, []string{"newcomer"}) {
			t.Fatalf("restored %+v, %v", restored, err)
		}
		_, err = keyserver.Promote(s.path("replica"))
		check(t, err)
		for _, name := range []string{"keyserver", "replica", "restored"} {
			admin, err := keyserver.OpenAdmin(s.path(name))
			check(t, err)
			var got []string
			for _, m := range must(admin.Members()) {
				got = append(got, fmt.Sprint(m.Name, " ", m.Status(saved.Written), " ", m.Attributes))
			}
			for _, rule := range must(admin.Rules()) {
				got = append(got, rule.String())
			}
			want := []string{"gone revoked map[]", "newcomer invited map[]", "publisher joined map[]", "reader joined map[role:[seismologist]]", "quakes: mag >= 4"}
			if !slices.Equal(got, want) || len(must(admin.Audit(keyserver.AuditQuery{}))) == 0 {
				t.Errorf("%s holds %q, or no audit log", name, got)
			}
			// A backup reads every record.
			check(t, admin.Backup(s.path(name+".backup")))
		}
	})
}
