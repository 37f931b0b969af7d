package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// killAtEveryStage runs a command again and again on fresh copies of a folder, and kills it a little later each time, until
// it has finished first. judge is given each copy, and reports whether the command has taken effect there.
func (s sandbox) killAtEveryStage(command func(dir string) []string, judge func(dir string, admin *keyserver.Admin) bool) {
	s.t.Helper()
	run := func(name string) (string, *process) {
		dir := filepath.Join(s.dir, name)
		if err := os.CopyFS(dir, os.DirFS(filepath.Join(s.dir, "ks"))); err != nil {
			s.t.Fatal(err)
		}
		return dir, s.start(append(command(dir), "--dir", dir)...)
	}
	began := time.Now()
	_, whole := run("whole")
	whole.exits(exitDone)
	step, undone := time.Since(began)/25, 0
	for i, finished := 0, false; !finished; i++ {
		dir, p := run(fmt.Sprint("killed", i))
		select {
		case <-p.exited:
			finished = true
		case <-time.After(time.Duration(i) * step):
			_ = p.cmd.Process.Kill() // It may have ended meanwhile.
			<-p.exited
		}
		admin, err := keyserver.OpenAdmin(dir)
		if err != nil {
			s.t.Fatal(err)
		}
		if check, err := admin.VerifyAudit(); err != nil || len(check.Faults) > 0 {
			s.t.Fatalf("the audit log has %+v, %v", check, err)
		}
		if done := judge(dir, admin); !done && finished {
			p.fail("has finished without effect")
		} else if !done {
			undone++
		}
	}
	if undone == 0 {
		s.t.Error("no kill came in time")
	}
}

func TestSlowAKilledApplyOrRekeyHasHappenedWhollyOrNotAtAll(t *testing.T) {
	fixture.Slow(t, "some fifty processes to be killed")
	const members = 300
	s := newNetwork(t)
	s.member("old", "--subscribe", "quakes")
	s.start("keyserver", "recovery", "new", "recovery.key", "--dir", "ks").exits(exitDone)
	s.server.signal(syscall.SIGTERM).exits(exitDone)
	var policy strings.Builder
	for i := range members {
		fmt.Fprintf(&policy, "[members.m%d]\nsubscribe = ['quakes']\n", i)
	}
	s.write("policy.toml", policy.String())

	s.killAtEveryStage(func(dir string) []string {
		return []string{"keyserver", "apply", "policy.toml", "--prune", "--invites", dir + "-invites"}
	}, func(dir string, admin *keyserver.Admin) bool {
		all, err := admin.Members()
		invites, _ := filepath.Glob(dir + "-invites/*.invite")
		done := len(all) == members+1
		if err != nil || !done && len(all) != 1 || done == all[len(all)-1].Revoked.IsZero() || done && len(invites) != members {
			t.Fatalf("%s has %d members and %d invites; %v", dir, len(all), len(invites), err)
		}
		return done
	})

	s.dir = filepath.Join(s.dir, "again")
	if err := os.CopyFS(filepath.Join(s.dir, "ks"), os.DirFS(filepath.Join(s.dir, "..", "ks"))); err != nil {
		t.Fatal(err)
	}
	s.killAtEveryStage(func(string) []string {
		return []string{"keyserver", "rekey", "--recovery-file", "../recovery.key"}
	}, func(dir string, admin *keyserver.Admin) bool {
		rotation, err := admin.LastRotation()
		all, membersErr := admin.Members()
		done := rotation.Generation > 0
		if err != nil || membersErr != nil || done != (all[0].Status(time.Now()) == keyserver.Expired) {
			t.Fatalf("%s has %+v and %+v; %v, %v", dir, rotation, all, err, membersErr)
		}
		if _, err := admin.Rekey(filepath.Join(s.dir, "..", "recovery.key")); err != nil {
			t.Fatal(err)
		}
		return done
	})
}
