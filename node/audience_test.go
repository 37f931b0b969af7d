package node_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// A recordedSource is a publisher whose sealed events the test can examine.
type recordedSource struct {
	*source
	config node.Config
	record *recorder
}

func (s *site) recordedSource(name string) *recordedSource {
	s.t.Helper()
	r := &recordedSource{config: s.invite(name, mayWrite), record: &recorder{sealed: map[*feed.Event]*feed.Feed{}}}
	r.source = newSource(s.t, s.open(filtered(r.config, r.record.copies)))
	return r
}

func (s *recordedSource) allow(members ...*node.Node) {
	s.t.Helper()
	for _, m := range members {
		_, err := s.node.AddToAudience(limited(s.t), readings, m.Name(), m.Status().Audience.Fingerprint)
		check(s.t, err)
	}
}

// sendSealed publishes the next reading, and returns it as it went out.
func (s *recordedSource) sendSealed(level int, options ...node.PublishOption) (*feed.Feed, *feed.Event) {
	s.t.Helper()
	s.record.take()
	s.sendWith(level, options...)
	check(s.t, s.node.Flush(limited(s.t)))
	for e, f := range s.record.take() {
		return f, e
	}
	s.t.Fatal("the event did not go out")
	return nil, nil
}

func (s *recordedSource) numbered(numbers ...int) []reading {
	return matching(s.sent, func(r reading) bool { return slices.Contains(numbers, r.N) })
}

// masterOpens tries an event with keys made from the key server's master
// secret, and with some secret for its wrap.
func (s *site) masterOpens(f *feed.Feed, e *feed.Event, secret []byte) bool {
	s.t.Helper()
	var master struct {
		Seed   []byte   `json:"seed"`
		Others [][]byte `json:"other_seeds"`
	}
	data, err := os.ReadFile(filepath.Join(s.dir, "master.key"))
	check(s.t, err)
	check(s.t, json.Unmarshal(data, &master))
	return slices.ContainsFunc(append(master.Others, master.Seed), func(seed []byte) bool {
		return s.seedOpens([32]byte(seed), f, e, secret)
	})
}

func (s *site) seedOpens(seed [32]byte, f *feed.Feed, e *feed.Event, secret []byte) bool {
	s.t.Helper()
	way, err := client.ParsePartnerToken(s.partnerToken())
	check(s.t, err)
	authority := issuer.New(seed)
	parsed, err := schema.Parse(smallSchema)
	check(s.t, err)
	typ, err := parsed.Type(readings)
	check(s.t, err)
	space := credentials.NewSpace(way.Network, typ)
	grant, err := credentials.ParseGrant(parsed, readings)
	check(s.t, err)
	all, err := filter.Parse(typ, "")
	check(s.t, err)
	plan, err := space.Plan(all, []credentials.Grant{grant}, nil)
	check(s.t, err)
	reader, err := feed.NewReader(space, authority.Reader(space, f.Epoch, f.Publisher, plan), feed.NewSecrets())
	check(s.t, err)
	reader.Unwrap = func(*feed.Feed, *feed.Wrap) ([]byte, error) { return secret, nil }
	_, err = reader.Open(f, e, credentials.Credential{})
	return err == nil
}

func TestTheMasterSecretDoesNotOpenAnAudienceEvent(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, bob := s.join("alice", mayRead), s.recordedSource("bob")
		sub := listen(t, alice, everything)
		bob.allow(alice)
		if f, plain := bob.sendSealed(1); !s.masterOpens(f, plain, nil) {
			t.Fatal("the master secret does not open even a plain event")
		}
		f, e := bob.sendSealed(1, node.Audience())
		secret, err := alice.Unwrap(f, e.Wrap)
		check(t, err)
		if !s.masterOpens(f, e, secret) {
			t.Fatal("the master secret and the audience's do not open it together")
		}
		stripped := *e
		stripped.Wrap = nil
		if s.masterOpens(f, e, nil) || s.masterOpens(f, e, make([]byte, audience.SecretSize)) ||
			s.masterOpens(f, &stripped, nil) {
			t.Error("the master secret opens it alone")
		}
		bob.pad = strings.Repeat("x", 200<<10)
		bob.sendSealed(1, node.Audience())
		sub.getsInOrder(bob.sent)
	})
}

func TestAnAudienceIsJustThoseAllowedAndGranted(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, carol := s.join("alice", mayRead), s.join("carol", mayRead)
		dave, bob := s.join("dave", testnet.Subscribe("readings: level >= 4")), s.recordedSource("bob")
		toAlice, toCarol, toDave := listen(t, alice, everything), listen(t, carol, everything), listen(t, dave, everything)
		lone := node.Event{Payload: []byte(`{"level": 5}`)}
		wantError(t, bob.node.Publish(limited(t), readings, lone, node.Audience()), node.ErrInvalid, "is empty")

		bob.allow(alice, dave)
		bob.sendSealed(1, node.Audience())              // 0: outside dave's grant
		f, before := bob.sendSealed(5, node.Audience()) // 1
		bob.allow(carol)
		_, between := bob.sendSealed(5, node.Audience()) // 2
		if _, err := carol.Unwrap(f, before.Wrap); !errors.Is(err, feed.ErrWithheld) {
			t.Errorf("a new member, on an earlier wrap: %v", err)
		}

		// 3 is under way when alice is removed.
		remove := sync.OnceFunc(func() { check(t, bob.node.RemoveFromAudience(limited(t), readings, "alice")) })
		same, after := bob.sendSealed(5, node.AudienceThen(remove))
		if _, err := alice.Unwrap(same, after.Wrap); !errors.Is(err, feed.ErrWithheld) {
			t.Errorf("a removed member, on a later wrap: %v", err)
		}
		for _, earlier := range []*feed.Event{before, between} {
			secret, err := alice.Unwrap(f, earlier.Wrap)
			check(t, err)
			if !s.masterOpens(f, earlier, secret) || s.masterOpens(same, after, secret) {
				t.Error("a secret that she has from before does not open just the earlier event")
			}
		}
		bob.sendSealed(5) // 4
		toAlice.getsInOrder(bob.numbered(0, 1, 2, 4))
		toCarol.getsInOrder(bob.numbered(2, 3, 4))
		toDave.getsInOrder(bob.numbered(1, 2, 3, 4))
	})
}

func TestARevokedMemberIsLeftOutOfTheAudience(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, carol, bob := s.join("alice", mayRead), s.join("carol", mayRead), s.recordedSource("bob")
		listen(t, s.join("root", mayRead), everything)
		bob.allow(alice, carol)
		bob.sendSealed(1, node.Audience())
		revoke := func(name string, index int) {
			check(t, s.Revoke(name))
			eventually(t, func() error {
				if members, err := bob.node.ListAudience(readings); err != nil || !members[index].Revoked {
					return fmt.Errorf("the audience is %v, %w", members, err)
				}
				return nil
			})
		}
		revoke("carol", 1)
		f, e := bob.sendSealed(1, node.Audience())
		_, err := alice.Unwrap(f, e.Wrap)
		check(t, err)
		if _, err := carol.Unwrap(f, e.Wrap); !errors.Is(err, feed.ErrWithheld) {
			t.Errorf("the revoked member: %v", err)
		}
		_, err = bob.node.AddToAudience(limited(t), readings, "carol", "")
		wantError(t, err, node.ErrInvalid, "revoked")
		revoke("alice", 0)
		wantError(t, bob.node.Publish(limited(t), readings, anEvent, node.Audience()), node.ErrInvalid, "have been revoked")
	})
}

// copyFields makes the key server give some fields of one name's record for another.
func (s *site) copyFields(bucket, from, to string, fields ...string) {
	s.t.Helper()
	db, err := bolt.Open(filepath.Join(s.dir, "state.db"), 0o600, nil)
	check(s.t, err)
	defer db.Close()
	check(s.t, db.Update(func(tx *bolt.Tx) error {
		var source, target map[string]json.RawMessage
		// A record is JSON and a checksum.
		b := tx.Bucket([]byte(bucket))
		check(s.t, json.NewDecoder(bytes.NewReader(b.Get([]byte(from)))).Decode(&source))
		check(s.t, json.NewDecoder(bytes.NewReader(b.Get([]byte(to)))).Decode(&target))
		for _, field := range fields {
			target[field] = source[field]
		}
		record, err := json.Marshal(target)
		sum := crc32.ChecksumIEEE(append([]byte(to), record...))
		return errors.Join(err, b.Put([]byte(to), binary.BigEndian.AppendUint32(record, sum)))
	}))
}

func TestAKeyServerThatSwapsAKeyOrAPeerIsCaught(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, puppet := s.join("alice", mayRead), s.join("puppet", mayRead)
		early, late := s.recordedSource("early"), s.recordedSource("late")
		genuine := alice.Status().Audience.Fingerprint
		early.allow(alice, alice)
		refuses := func(publisher *recordedSource, fingerprint, words string) {
			t.Helper()
			_, err := publisher.node.AddToAudience(limited(t), readings, "alice", fingerprint)
			wantError(t, err, node.ErrDenied, words)
		}

		s.copyFields("audience keys", "puppet", "alice", "key", "signature")
		refuses(late, "", "not its peer's own")

		s.copyFields("audience keys", "puppet", "alice", "peer")
		s.copyFields("members", "puppet", "alice", "peer")
		refuses(late, genuine, "not "+genuine)
		refuses(early, "", "is pinned to "+genuine)
		late.allow(puppet)
		refuses(late, "", `pinned as "puppet"`)

		// The pin outlasts a restart, and only the publisher moves it.
		check(t, early.node.Close())
		early.node = s.open(early.config)
		refuses(early, "", "is pinned to "+genuine)
		members, err := early.node.ListAudience(readings)
		if err != nil || len(members) != 1 || members[0].Fingerprint != genuine {
			t.Errorf("the audience is %v, %v", members, err)
		}
		check(t, early.node.RemoveFromAudience(limited(t), readings, "alice"))
		member, err := early.node.AddToAudience(limited(t), readings, "alice", "")
		if err != nil || member.Fingerprint != puppet.Status().Audience.Fingerprint {
			t.Errorf("after a removal: %v, %v", member, err)
		}
	})
}

func TestARemovalNeedsNoKeyServerAndReachesItLater(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, carol, bob := s.join("alice", mayRead), s.join("carol", mayRead), s.recordedSource("bob")
		toAlice, toCarol := listen(t, alice, everything), listen(t, carol, everything)
		bob.allow(alice, carol)
		bob.sendSealed(1, node.Audience())
		allowed := []report.Allowance{{Type: readings, Publisher: "bob"}}
		if got, err := alice.AllowedBy(limited(t)); err != nil || !slices.Equal(got, allowed) {
			t.Fatalf("she is allowed by %v, %v", got, err)
		}

		s.stop()
		check(t, bob.node.RemoveFromAudience(limited(t), readings, "alice"))
		bob.sendSealed(1, node.Audience())
		bob.sendSealed(1)
		toAlice.getsInOrder(bob.numbered(0, 2))
		toCarol.getsInOrder(bob.sent)
		if got := alice.Status().Audience.AllowedBy; !slices.Equal(got, allowed) {
			t.Errorf("the last answer was %v", got)
		}

		s.start()
		eventually(t, func() error {
			if got, err := alice.AllowedBy(t.Context()); err != nil || len(got) > 0 {
				return fmt.Errorf("she is allowed by %v, %w", got, err)
			}
			return nil
		})
	})
}
