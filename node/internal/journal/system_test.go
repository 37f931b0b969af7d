package journal

import (
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
)

func TestASegmentThatAnotherProgramHasLockedIsNotSetAside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, t.TempDir(), 2<<20)
	s := w.source(lasting)
	s.fill(1)
	w.reopen()
	other, err := bolt.Open(w.files(segmentSuffix)[0], 0o600, nil)
	check(t, err)
	_, fetchErr := w.Fetch(dissemination.Fetch{Feed: s.Feed()}, w.now)
	_, openErr := w.open()
	check(t, other.Close())
	if fetchErr == nil || openErr == nil {
		t.Errorf("got %v and %v, want errors", fetchErr, openErr)
	}
	w.beforeAndAfterRestart(func() { w.wantServed(s.Feed(), between(0, 10)) })
}
