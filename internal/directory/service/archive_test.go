package service

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func (m *member) newFeed() *feed.Feed { return m.Writer(m.net.Epoch(time.Now()), "quake").Feed() }

func (m *member) putFeed(f *feed.Feed, last uint64, closed bool) error {
	return m.putFeedAndWait(m.net.ctx, &wire.FeedRecord{Header: f.Header, Last: last, Closed: closed}, time.Hour)
}

// holds returns the record of a feed, or nil.
func (m *member) holds(f *feed.Feed) *directory.Feed {
	for _, r := range m.Records() {
		if r.Feed != nil && r.Feed.ID == f.ID {
			return r.Feed
		}
	}
	return nil
}

// afterCrash starts a server on a copy of an archive as it is now, which is
// what a killed process would leave.
func (n *testNetwork) afterCrash(path string, spoil func([]byte) []byte) *member {
	n.t.Helper()
	content, err := os.ReadFile(path)
	n.check(err)
	path = filepath.Join(n.t.TempDir(), "feeds")
	n.check(os.WriteFile(path, spoil(content), 0o600))
	return n.member("server").start(Config{Archive: path})
}

func TestAnAcknowledgedFeedAndItsCloseSurviveACrash(t *testing.T) {
	n := newNetwork(t)
	path := filepath.Join(t.TempDir(), "feeds")
	ann := n.start("ann", n.member("server").start(Config{Archive: path}))
	f := ann.newFeed()
	ann.put(ann.root(0))
	for _, want := range []directory.Feed{{Last: 3}, {Last: 7, Closed: true}} {
		n.check(ann.putFeed(f, want.Last, want.Closed))
		server := n.afterCrash(path, bytes.Clone)
		bob := n.start("bob", server)
		n.check(bob.Sync(n.ctx))
		if got := bob.holds(f); got == nil || got.Last != want.Last || got.Closed != want.Closed {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if len(bob.Records()) != 1 || server.logLines("WARN") > 0 {
			t.Errorf("%d records, and %d warnings", len(bob.Records()), server.logLines("WARN"))
		}
	}
}

func TestDamageToTheArchiveCostsOnlyTheRecordsItTouches(t *testing.T) {
	n := newNetwork(t)
	path := filepath.Join(t.TempDir(), "feeds")
	first := n.member("server").start(Config{Archive: path})
	for _, name := range []string{"ann", "bob", "cat"} {
		m := n.start(name, first)
		n.check(m.putFeed(m.newFeed(), 1, true))
	}
	for name, c := range map[string]struct {
		spoil func([]byte) []byte
		left  int
	}{
		"a flipped bit": {func(b []byte) []byte { b[len(b)/2] ^= 1; return b }, 2},
		"cut short":     {func(b []byte) []byte { return b[:len(b)-20] }, 2},
		"no header":     {func(b []byte) []byte { return b[5:] }, 3},
		"empty":         {func([]byte) []byte { return nil }, 0},
		"zeros":         {func([]byte) []byte { return make([]byte, 2<<20) }, 0},
	} {
		server := n.afterCrash(path, c.spoil)
		_, err := os.Stat(server.cfg.Archive + ".damaged")
		if len(server.Records()) != c.left || server.logLines("cannot be read") != 1 || err != nil {
			t.Errorf("%s: %d records, want %d; the copy: %v; the log:\n%s", name, len(server.Records()), c.left, err, &server.logged)
		}
		if again := n.afterCrash(server.cfg.Archive, bytes.Clone); len(again.Records()) != c.left || again.logLines("WARN") > 0 {
			t.Errorf("%s: the file was not mended", name)
		}
	}
}

func TestTheArchiveIsWrittenAfreshWhenItHasGrown(t *testing.T) {
	n := newNetwork(t)
	server := n.member("server").start(Config{Archive: filepath.Join(t.TempDir(), "feeds")})
	ann := n.start("ann", server)
	server.archive.mu.Lock()
	server.archive.room = 2
	server.archive.mu.Unlock()
	f := ann.newFeed()
	for last := range uint64(3) {
		n.check(ann.putFeed(f, last, false))
		n.check(server.save(true))
	}
	content, err := os.ReadFile(server.cfg.Archive)
	n.check(err)
	if got := n.afterCrash(server.cfg.Archive, bytes.Clone).holds(f); got == nil || got.Last != 2 || bytes.Count(content, []byte("\n")) != 2 {
		t.Errorf("got %+v from:\n%s", got, content)
	}
}

func TestAFeedThatCannotBeWrittenIsNotAcknowledged(t *testing.T) {
	n := newNetwork(t)
	obstacle := filepath.Join(t.TempDir(), "folder")
	server := n.member("server").start(Config{Archive: filepath.Join(obstacle, "feeds")})
	server.archive.mu.Lock()
	server.archive.close() // The next write makes the file afresh, and cannot.
	server.archive.mu.Unlock()
	n.check(os.RemoveAll(obstacle))
	n.check(os.WriteFile(obstacle, nil, 0o600))
	ann := n.start("ann", server)
	f := ann.newFeed()
	if err := ann.putFeed(f, 1, false); err == nil || !strings.Contains(err.Error(), "its disk") || server.logLines("cannot write") != 1 {
		t.Errorf("got %v, and the log:\n%s", err, &server.logged)
	}
	ann.put(ann.root(0))

	n.check(os.Remove(obstacle))
	n.check(ann.putFeed(f, 2, false))
	if n.afterCrash(server.cfg.Archive, bytes.Clone).holds(f) == nil {
		t.Error("the feed was acknowledged, but is not on disk")
	}
}

func TestMembersPutBackTheHeadOfAPublisherThatHasGone(t *testing.T) {
	simulate(t, func(t *testing.T, n *testNetwork) {
		server := n.start("server")
		ann, bob := n.start("ann", server), n.start("bob", server)
		f := ann.newFeed()
		n.check(ann.putFeed(f, 7, true))
		ann.put(ann.root(0))
		n.check(bob.Sync(n.ctx))
		ann.stop()
		server.stop()

		server = n.member("server", server.addrs...).start(Config{})
		n.eventually("the server has the head again", func() bool { return server.holds(f) != nil })
		if server.sees(ann, 0) {
			t.Error("the root of a member that has gone was put back")
		}
	})
}

func TestSyncedIsWhenTheLastFullReadingBegan(t *testing.T) {
	n := newNetwork(t)
	server := n.start("server")
	ann := n.start("ann", server)
	before := time.Now()
	n.check(ann.Sync(n.ctx))
	if at, _ := ann.LastReading(); at.Before(before) {
		t.Errorf("synced at %v, before %v", at, before)
	}
	server.stop()
	stopped := time.Now()
	n.eventually("ann misses the server", func() bool { return ann.Waiting() != "" })
	if at, _ := ann.LastReading(); at.After(stopped) {
		t.Errorf("synced at %v, after the server stopped at %v", at, stopped)
	}
}

// Whatever precedes a line of the archive, that line is read, and no other record.
func FuzzArchive(f *testing.F) {
	n, now := fixture.New(f, testSchema), time.Now()
	ann, later := n.Member("ann"), n.Epoch(now.Add(time.Hour))
	body := &wire.Record{Version: now.UnixNano(), Expires: now.Add(time.Hour).UnixMilli(), Body: &wire.Record_Feed{
		Feed: &wire.FeedRecord{Header: ann.Writer(n.Epoch(now), "quake").Feed().Header, Last: 7, Closed: true},
	}}
	line := encodeLines([]*directory.Record{{Signed: &wire.SignedRecord{Statement: ann.Statement(later), Record: ann.Signer.Sign(cert.RecordDomain, wire.Marshal(body))}}})
	f.Add(uint16(0), []byte{})
	f.Add(uint16(200), []byte("A\n="))
	f.Fuzz(func(t *testing.T, offset uint16, patch []byte) {
		spoilt := slices.Concat([]byte(archiveHeader+"\n"), line)
		copy(spoilt[int(offset)%len(spoilt):], patch)
		s := &Service{cfg: Config{Authority: n.Authority, Verifier: feed.NewVerifier(n.Authority)}}
		err := s.load(slices.Concat(spoilt, []byte("\n"), line))
		if got := s.set.Since(0); len(got) != 1 || got[0].Feed.Last != 7 {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}
