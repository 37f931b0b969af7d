package node_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func TestDoctorCountsSeatsInTheGrantTreeAndNamesAPublisherWithAnOldList(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		r := s.remote()
		r.machine.Cut()
		r.alice = s.invite("alice", mayReadOnly(highWest))
		v := r.resume()
		finds := func(result, words string) {
			t.Helper()
			diagnosis, err := v.node.Doctor(limited(t), node.Complaint{})
			check(t, err)
			if !slices.ContainsFunc(diagnosis.Checks, func(c report.Check) bool {
				return c.Result == result && strings.Contains(c.Detail, words)
			}) {
				t.Errorf("no check is %v with %q, of %+v", result, words, diagnosis.Checks)
			}
		}
		finds(report.CheckWarning, "bob has yet to hear of its newest grants")
		r.returns()
		finds(report.CheckOK, "1 seat, 1 in the grant tree")
		finds(report.CheckOK, "is published by bob")
	})
}

func TestDoctorTakesAFilterThatNamesARetiredAttributeBesideAnother(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		pub.send(7, "west")
		s.changeQuietly(pub, readingsWith(plainZone), "level")
		pub.send(0, "east")
		diagnosis, err := alice.Doctor(limited(t), node.Complaint{Type: readings, Filter: `level > 6 or zone = "east"`})
		check(t, err)
		if !diagnosis.OK || diagnosis.Events == nil || diagnosis.Events.Delivered != 2 {
			t.Errorf("found %+v, after %+v", diagnosis.Problem, diagnosis.Events)
		}
		diagnosis, err = alice.Doctor(limited(t), node.Complaint{Type: readings, Filter: `level > 9 or zone = "north"`})
		check(t, err)
		if diagnosis.Problem == nil || !strings.Contains(diagnosis.Problem.Detail, "names a retired attribute") {
			t.Errorf("for a filter that matches nothing, found %+v", diagnosis.Problem)
		}
	})
}
