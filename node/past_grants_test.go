package node_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// nextEpoch waits until a second into the next short epoch, and returns when that began.
func nextEpoch() time.Time {
	calendar := credentials.Calendar{Length: shortEpoch}
	start := calendar.End(calendar.Slot(time.Now()))
	time.Sleep(time.Until(start) + time.Second)
	return start
}

func TestAGrantWithSinceOpensThePastToANewcomer(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		since, pub := time.Now(), newSource(t, s.join("pub", mayWrite))
		pub.sendWith(1)
		pub.sendWith(2, forDoctors)
		appointed := nextEpoch()
		investigator := s.join("investigator", mayRead, aDoctor)
		pub.sendWith(3)

		sub := subscribe(t, investigator, everything, node.Since(since))
		if !sub.ReadableFrom().Equal(appointed) {
			t.Errorf("it is told that it may read from %s, not %s", sub.ReadableFrom(), appointed)
		}
		takes(t, sub, pub.sent[2:])
		check(t, sub.Close())

		check(t, s.Grant("investigator", keyserver.Grants{Subscribe: []string{readings}, Since: keyserver.SinceAll}))
		sub = subscribe(t, investigator, everything, node.Since(since))
		if !sub.ReadableFrom().IsZero() {
			t.Errorf("it is still told that it may read only from %s", sub.ReadableFrom())
		}
		takes(t, sub, pub.sent)
	})
}

func TestSinceOpensEventsThatWereWithheldForWantOfAnAttribute(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		since, pub, reader := time.Now(), newSource(t, s.join("pub", mayWrite)), s.join("reader", mayRead)
		pub.sendWith(1, forDoctors)
		pub.sendWith(2)
		nextEpoch()
		check(t, s.SetAttributes("reader", grantsOf(aDoctor).Attributes))
		check(t, reader.Renew(limited(t)))
		takes(t, subscribe(t, reader, everything, node.Since(since)), pub.sent[1:])

		check(t, s.Grant("reader", keyserver.Grants{Subscribe: []string{readings}, Since: since}))
		takes(t, subscribe(t, reader, everything, node.Since(since)), pub.sent)
	})
}

func TestAReplacementDeviceReadsThePastThatARuleGaveItsMember(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		check(t, s.GrantIf(`role = "doctor"`, grantsOf(mayRead)))
		since, pub := time.Now(), newSource(t, s.join("pub", mayWrite))
		check(t, s.join("doctor", aDoctor).Close())
		pub.sendWith(1)
		pub.sendWith(2, forDoctors)
		nextEpoch()
		takes(t, subscribe(t, s.join("doctor", testnet.Replace()), everything, node.Since(since)), pub.sent)
	})
}

func TestHeadsComeBackFromABackupOrAReplica(t *testing.T) {
	for name, lose := range map[string]func(s, replica *site, early, late string){
		"a backup": func(s, _ *site, _, late string) {
			s.dir = s.t.TempDir()
			s.restore(late)
		},
		"an earlier backup, and the folder": func(s, _ *site, early, _ string) { s.restore(early) },
		"a replica": func(s, replica *site, _, _ string) {
			s.dir = replica.dir
			_, err := keyserver.Promote(s.dir)
			check(s.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				early, late := filepath.Join(t.TempDir(), "early"), filepath.Join(t.TempDir(), "late")
				check(t, s.Backup(early))
				pub := newSource(t, s.join("pub", mayWrite))
				pub.sendRandom(1)
				check(t, pub.node.Close())
				check(t, s.Backup(late))
				// The replica comes after the publisher has gone, so it can have the head only from the primary.
				replica := s.replica("second")
				eventually(t, func() error {
					archive, err := os.ReadFile(filepath.Join(replica.dir, "feeds.log"))
					if strings.Count(string(archive), "\n") < 2 {
						return errors.Join(err, errors.New("the replica has no head on its disk"))
					}
					return nil
				})
				replica.stop()
				s.stop()

				lose(s, replica, early, late)
				if feeds := s.start().join("reader", mayRead).Directory(readings).Feeds; len(feeds) != 1 {
					t.Errorf("the directory has the heads %v", feeds)
				}
			})
		})
	}
}

func (s *site) restore(backup string) {
	s.t.Helper()
	_, err := keyserver.Restore(s.dir, backup, keyserver.RestoreOptions{Force: true})
	check(s.t, err)
}

func TestARelayThatABackupDoesNotKnowJoinsAgainWithItsLog(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		since, backup := time.Now(), filepath.Join(t.TempDir(), "backup")
		reader := s.enrolled("reader", mayRead)
		check(t, s.Backup(backup))
		check(t, s.Rotate())
		config := s.invite("relay", testnet.Relay())
		relay, pub := s.open(config), newSource(t, s.join("pub", mayWrite))
		pub.sendRandom(3)
		pub.store()
		check(t, errors.Join(pub.node.Close(), relay.Close()))

		s.stop()
		s.dir = t.TempDir()
		s.restore(backup)
		config.Invite = s.start().invite("relay", testnet.Relay()).Invite
		s.open(config)
		takes(t, subscribe(t, s.open(reader), everything, node.Since(since)), pub.sent)
	})
}

func TestARelayKeepsTheEventsOfATypeThatARestoredSchemaLacks(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		since, early, late := time.Now(), filepath.Join(t.TempDir(), "early"), filepath.Join(t.TempDir(), "late")
		config := s.enrolled("relay", testnet.Relay())
		check(t, s.Backup(early))
		s.grow(grownSchema)
		relay, pub := s.open(config), s.join("pub", testnet.Publish("alarms"))
		reader := s.enrolled("reader", testnet.Subscribe("alarms"))
		const alarm = `{"loud":true}`
		publishAll(t, pub, "alarms", alarm)
		check(t, pub.Flush(limited(t), node.RequireStored()))
		check(t, pub.Close())
		check(t, s.Backup(late))

		// The operator restores the wrong backup first.
		for _, backup := range []string{early, late} {
			check(t, relay.Close())
			s.stop()
			s.dir = t.TempDir()
			s.restore(backup)
			relay = s.start().open(config)
			check(t, relay.Renew(limited(t)))
			check(t, relay.Close())
			relay = s.open(config)
		}
		sub, err := s.open(reader).Subscribe(limited(t), "alarms", "", node.Since(since))
		check(t, err)
		if got, _ := payloads(t, sub, alarm); !slices.Equal(got, []string{alarm}) {
			t.Errorf("got %q", got)
		}
	})
}

// wantCheck has the doctor look into a complaint, and checks one of its findings.
func wantCheck(t *testing.T, n *node.Node, about node.Complaint, name, result, words string) {
	t.Helper()
	diagnosis, err := n.Doctor(limited(t), about)
	check(t, err)
	if !slices.ContainsFunc(diagnosis.Checks, func(c report.Check) bool {
		return c.Name == name && c.Result == result && strings.Contains(c.Detail+c.Cure, words)
	}) {
		t.Errorf("no check of %s is %s and says %q, in %+v", name, result, words, diagnosis.Checks)
	}
}

func TestTheDoctorSaysHowFarBackAMemberMayRead(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		from := nextEpoch().Local().Format(time.DateTime)
		n, aDayBack := s.join("alice", mayRead), node.Complaint{Type: readings, Since: 24 * time.Hour}
		wantCheck(t, n, node.Complaint{Type: readings}, "past", report.CheckOK, "may read from "+from)
		wantCheck(t, n, aDayBack, "past", report.CheckWarning, "grant alice --subscribe GRANT --since DATE")
		check(t, s.Grant("alice", keyserver.Grants{Subscribe: []string{readings}, Since: keyserver.SinceAll}))
		wantCheck(t, n, aDayBack, "past", report.CheckOK, "all that is retained, which is up to 7 days")
	})
}

func TestTheDoctorSaysWhichRelaysAreNotRunning(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		n := s.join("alice", mayRead)
		wantCheck(t, n, node.Complaint{}, "relays", report.CheckOK, "there is none")
		east, west := s.join("east", testnet.Relay()), s.join("west", testnet.Relay())
		wantCheck(t, s.join("bob", mayRead), node.Complaint{}, "relays", report.CheckOK, "east, west answered")
		check(t, west.Close())
		wantCheck(t, n, node.Complaint{}, "relays", report.CheckWarning, "no answer from west, of 2 relays")
		wantCheck(t, east, node.Complaint{}, "relays", report.CheckWarning, "no answer from west, of 2 relays")
		check(t, s.Revoke("west"))
		wantCheck(t, n, node.Complaint{}, "relays", report.CheckOK, "east answered")
	})
}
