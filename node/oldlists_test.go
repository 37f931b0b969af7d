package node_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
)

func unlisted(gap *node.GapError) bool { return gap.Unlisted }

func TestAWindowDoesNotEndBeforeTheGapForAnOpenFeedWithAnOldList(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remoteWithRelay()
		r.machine.Cut()
		r.alice = s.invite("alice", mayReadOnly(highWest))
		granted := time.Now()
		alice := s.open(r.alice)
		subscribe(t, alice, everything).Close()
		// The publisher comes back, but has nobody to ask for the list.
		s.stop()
		r.machine.Restore()
		time.Sleep(time.Minute)
		r.pub.send(7, "west")
		time.Sleep(time.Minute)
		var gaps []*node.GapError
		for _, err := range subscribe(t, alice, everything, node.Since(granted), node.Until(time.Now())).Events(limited(t)) {
			gap, isGap := errors.AsType[*node.GapError](err)
			if !isGap {
				t.Fatalf("got %v in place of a gap", err)
			}
			gaps = append(gaps, gap)
		}
		if !slices.ContainsFunc(gaps, unlisted) {
			t.Errorf("got the gaps %v", gaps)
		}
	})
}

func TestAnOpenGapThatIsFilledUnderAnOldListIsReportedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		p.runs(3, 1)
		narrowed := grantsOf(mayReadOnly(highWest))
		narrowed.Replace = true
		check(t, s.Grant("alice", narrowed))
		time.Sleep(time.Minute)
		p.run(func() { p.pub.send(6, "west") })
		p.stopRelay()
		v := p.resume()
		v.await("an open gap", func(t told) bool {
			return slices.ContainsFunc(t.gaps, func(gap *node.GapError) bool { return gap.Open })
		})
		time.Sleep(time.Minute)
		p.startRelay()
		gaps := v.gets(p.pub.sent[3:]).gaps
		if final := slices.DeleteFunc(slices.Clone(gaps), func(gap *node.GapError) bool { return !unlisted(gap) }); len(final) != 3 {
			t.Errorf("got the gaps %v, want one for the list of each of three feeds", gaps)
		}
	})
}

func TestEventsUnderAnOldListAreReportedWhenTheirSilentPublisherReturns(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		r.machine.Cut()
		r.alice = s.invite("alice", mayReadOnly(highWest))
		v := r.resume()
		time.Sleep(2 * time.Minute)
		r.pub.send(7, "west")
		r.returns()
		if gaps := v.gets(r.lastSent()).gaps; len(gaps) != 2 || !gaps[0].Open || !gaps[1].Unlisted || gaps[1].First != 2 {
			t.Errorf("got the gaps %v, want an open one and then one for the list", gaps)
		}
	})
}

// Under that schema the grant had another pattern, so no token of the restored key server picks its events out.
func TestAFeedUnderASchemaThatARestoreHasLostIsAPossibleGap(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		p := s.pastWithRelay()
		narrowed := grantsOf(mayReadOnly(highWest))
		narrowed.Replace = true
		check(t, s.Grant("alice", narrowed))
		time.Sleep(time.Minute)
		file := p.backUp()
		_, err := s.ChangeSchema(strings.Replace(smallSchema, `"string"`, `"string", use = "filter"`, 1))
		check(t, err)
		time.Sleep(time.Minute)
		p.run(func() { p.pub.send(7, "west") })
		p.stopAll()
		p.restore(file)
		p.startRelay()
		time.Sleep(time.Minute)
		p.run(func() { p.pub.send(6, "west") })
		if gaps := p.resume().gets(p.pub.sent[1:]).gaps; len(gaps) != 1 || !gaps[0].Unlisted || gaps[0].First != 1 {
			t.Errorf("got the gaps %v", gaps)
		}
	})
}
