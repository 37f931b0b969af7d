package service

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

func TestAnArchiveThatCannotBeReadIsNotTakenForDamaged(t *testing.T) {
	n := newNetwork(t)
	// Unlike a lack of permission, a link that leads to itself stops root too.
	path := filepath.Join(t.TempDir(), "feeds")
	if err := os.Symlink(path, path); err != nil {
		t.Skipf("this system makes no symbolic links: %v", err)
	}
	m := n.member("server")
	s, err := Start(Config{
		Gate: m.gate, Authority: n.Authority, Verifier: feed.NewVerifier(n.Authority),
		Signer: m.Signer, Statement: m.statement.Load, Drops: &m.drops, Archive: path,
	})
	if err == nil {
		s.Close()
	}
	if err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want an error that names the file", err)
	}
	if _, err := os.Readlink(path); err != nil {
		t.Errorf("the file has been replaced: %v", err)
	}
}

func TestTheArchiveOutlastsAStartWithTheClockBehind(t *testing.T) {
	n := newNetwork(t)
	shared, step := fixture.SettableClock(t)
	n.env.Clock = shared
	path := filepath.Join(t.TempDir(), "feeds")
	ann := n.start("ann", n.member("server").start(Config{Archive: path}))
	f := ann.newFeed()
	n.check(ann.putFeed(f, 7, true))

	// A machine without a clock of its own starts in the past, until it is told the time.
	step(-time.Hour)
	early := n.afterCrash(path, bytes.Clone)
	step(time.Hour)
	if early.holds(f) == nil || n.afterCrash(early.cfg.Archive, bytes.Clone).holds(f) == nil {
		t.Fatalf("the record is lost; the log:\n%s", &early.logged)
	}
}
