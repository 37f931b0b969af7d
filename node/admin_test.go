package node_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

func TestANodeStartsOnceACommandHasLetGoOfItsFolder(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		config := s.invite("ops")
		held, err := store.Open(config.Dir, store.Sealing{})
		check(t, err)
		// The clock is virtual, so this is exact.
		time.AfterFunc(500*time.Millisecond, func() { _ = held.Close() })
		s.open(config)
		synctest.Wait()

		// Only a node waits, and not for long.
		began := time.Now()
		link, err := node.OpenAdminLink(t.Context(), config)
		check(t, err)
		check(t, link.Close())
		_, err = node.Open(t.Context(), config)
		wantError(t, err, node.ErrInUse, config.Dir)
		if waited := time.Since(began); waited > 1500*time.Millisecond {
			t.Errorf("waited %s for a folder in which a node runs", waited)
		}
	})
}
