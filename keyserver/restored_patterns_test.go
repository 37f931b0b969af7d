package keyserver

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// A servedList is what publishers were sent at some time.
type servedList struct {
	generation uint32
	version    uint64
	conditions []string
}

// A restoreStory is one network whose key server is restored back and forth between folders, which all go on changing.
type restoreStory struct {
	*fixture
	random           *rand.Rand
	folders, backups []string
	served           []servedList
	steps            []string
}

func (s *restoreStory) pick(from []string) string { return from[s.random.IntN(len(from))] }

func (s *restoreStory) step() {
	time.Sleep(time.Minute)
	s.dir = s.pick(s.folders)
	s.openAdmin()
	rules, err := s.admin.Rules()
	check(s.T, err)
	var what string
	switch choice := s.random.IntN(10); {
	case choice < 3:
		what = fmt.Sprintf("quakes: mag > %d.1", s.random.IntN(3))
		err = s.admin.GrantIf(fmt.Sprintf(`team = "%d"`, len(s.steps)), subscribe(what))
	case choice < 5 && len(rules) > 0:
		what, err = "ungrant", s.admin.UngrantIf(rules[s.random.IntN(len(rules))].ID)
	case choice == 5:
		time.Sleep(9 * 24 * time.Hour) // Dropped patterns are forgotten once they are past retention.
		what, err = "rotate, days later", s.admin.Rotate()
	case choice < 7 || len(s.backups) == 0:
		what = filepath.Join(s.TempDir(), "backup")
		s.backups, err = append(s.backups, what), s.admin.Backup(what)
	default:
		if len(s.folders) == 1 {
			s.dir = filepath.Join(s.TempDir(), "spare")
			s.folders = append(s.folders, s.dir)
		}
		backup := s.pick(s.backups)
		what = fmt.Sprint("restore backup ", slices.Index(s.backups, backup))
		_, err = Restore(s.dir, backup, RestoreOptions{Force: true})
	}
	check(s.T, err)
	s.steps = append(s.steps, fmt.Sprint("folder ", slices.Index(s.folders, s.dir), ": ", what))
	s.openAdmin()
}

// check notes the folder's present list, and compares what the folder says of earlier ones with what they were.
func (s *restoreStory) check() {
	settings, err := s.admin.folder.DB.Settings()
	check(s.T, err)
	stored := s.storedPatterns()
	present := servedList{generation: settings.Rotations.Generation(), version: settings.ListVersion("quakes")}
	for _, listed := range stored {
		if listed.InForce(present.generation) {
			present.conditions = append(present.conditions, listed.Pattern.GetCondition())
		}
	}
	s.served = append(s.served, present)
	for _, was := range s.served {
		if was.generation > present.generation || settings.ListsLost(was.generation) {
			continue
		}
		for _, listed := range stored {
			claimed := listed.InForce(was.generation) && listed.Version <= was.version
			if condition := listed.Pattern.GetCondition(); claimed && !slices.Contains(was.conditions, condition) {
				s.Fatalf("the list %+v is said to have had %q, after %q", was, condition, s.steps)
			}
		}
	}
}

// If a state did, a subscriber would get keys that open nothing of that list's feeds, and no gap.
func TestNoRestoreSaysThatAListHadAPatternWhichItLacked(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, func(_ *testing.T, f *fixture) {
				s := &restoreStory{fixture: f, random: rand.New(rand.NewPCG(seed, 0)), folders: []string{f.dir}}
				for range 30 {
					s.step()
					s.check()
				}
			})
		})
	}
}
