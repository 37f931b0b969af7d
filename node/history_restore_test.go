package node_test

import (
	"os"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
)

func TestWhatWasStoredDuringAnOutageOfTheKeyServerIsFound(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		// This run saves the publisher's keys, and has it meet the relay.
		p.runs(1, 1)
		s.stop()
		p.runs(1, 10)
		p.killRelay()
		s.start()
		p.startRelay()
		p.resume().catchesUpOn(p.pub.sent)
	})
}

func TestWhatWasStoredBeforeABackupIsFoundAfterARestore(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		p.runs(3, 4)
		backup := p.backUp()
		p.stopAll()
		p.restore(backup)
		p.startRelay()
		p.resume().catchesUpOn(p.pub.sent)
	})
}

func TestWhatWasStoredAfterABackupIsFoundAfterARestore(t *testing.T) {
	t.Parallel()
	restored := func(s *site) *past {
		p := s.pastWithRelay()
		backup := p.backUp()
		p.runs(3, 4)
		p.stopAll()
		p.restore(backup)
		return p
	}
	t.Run("the relay comes back first", func(t *testing.T) {
		simulate(t, func(t *testing.T, s *site) {
			p := restored(s)
			p.startRelay()
			p.resume().catchesUpOn(p.pub.sent)
		})
	})
	t.Run("the relay comes back long after the subscriber", func(t *testing.T) {
		simulate(t, func(t *testing.T, s *site) {
			p := restored(s)
			v := p.resume()
			if gap := v.hearsOfAGap(); !gap.Open || !gap.Possible {
				t.Fatalf("want a possible gap that is open, and have %v", gap)
			}
			// The subscriber's cursor moves on meanwhile, and it restarts.
			time.Sleep(time.Minute)
			v.leave()
			s.machine.StepClock(3 * time.Hour)
			v = p.resume()
			time.Sleep(time.Minute)
			p.startRelay()
			onlyOpenGaps(t, v.gets(p.pub.sent))
		})
	})
}

func TestWhatWasStoredIsFoundAfterTheKeyServerLosesItsRecordsOfFeeds(t *testing.T) {
	t.Parallel()
	for name, relayFirst := range map[string]bool{"the relay comes back first": true, "the subscriber does": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				p := s.pastWithRelay()
				p.runs(3, 4)
				p.stopAll()
				p.loseHeads()
				s.start()
				if relayFirst {
					p.startRelay()
					p.resume().catchesUpOn(p.pub.sent)
					return
				}
				v := p.resume()
				time.Sleep(time.Minute)
				p.startRelay()
				onlyOpenGaps(t, v.gets(p.pub.sent))
			})
		})
	}
}

// copyOf returns the configuration of a node with a copy of another's folder.
func (s *site) copyOf(config node.Config) node.Config {
	s.t.Helper()
	from := config.Dir
	config.Dir = s.t.TempDir()
	check(s.t, os.CopyFS(config.Dir, os.DirFS(from)))
	return config
}

func TestAPublishersFolderPutBackFromACopyLosesNoFeed(t *testing.T) {
	t.Parallel()
	for name, headsLost := range map[string]bool{"the directory has its head": false, "nobody can tell it": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *site) {
				p := s.pastWithRelay()
				p.runs(1, 2)
				earlier := s.copyOf(p.bob)
				p.runs(2, 2)
				p.bob = earlier
				if headsLost {
					p.stopAll()
					p.loseHeads()
					s.start()
				}
				p.run(func() {
					p.pub.sendRandom(2)
					if headsLost {
						p.startRelay()
					}
				})
				p.runs(1, 2)

				p.killRelay()
				p.startRelay()
				if all := p.resume().gets(p.pub.sent); len(all.gaps) > 0 {
					t.Errorf("want no gap, and have %v", all)
				}
			})
		})
	}
}
