package node_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

func TestMembersTellARestoredKeyServerOfTheRevocationsThatItHasLost(t *testing.T) {
	t.Parallel()
	t.Run("running", func(t *testing.T) { testLostRevocation(t, false) })
	t.Run("starting", func(t *testing.T) { testLostRevocation(t, true) })
}

func testLostRevocation(t *testing.T, restartWitness bool) {
	simulate(t, func(t *testing.T, s *site) {
		stolen := s.enrolled("stolen", mayRead)
		config := s.invite("witness", mayWrite)
		check(t, s.open(config).Close())
		backup := filepath.Join(t.TempDir(), "backup")
		check(t, s.Backup(backup))
		check(t, s.Revoke("stolen"))
		witness := s.open(config)
		eventually(t, func() error {
			if witness.Status().Generation == 0 {
				return errors.New("the witness has not heard of the revocation")
			}
			return nil
		})
		if restartWitness {
			check(t, witness.Close())
		}

		s.stop()
		s.dir = t.TempDir()
		_, err := keyserver.Restore(s.dir, backup, keyserver.RestoreOptions{})
		check(t, err)
		s.start()
		if restartWitness {
			s.open(config)
		}
		eventually(t, func() error {
			members, err := s.Members()
			check(t, err)
			if members[0].Revoked.IsZero() || !members[1].Revoked.IsZero() {
				return fmt.Errorf("the members are %+v", members)
			}
			return nil
		})
		n, err := node.Open(limited(t), stolen)
		if err == nil {
			defer n.Close()
			_, err = n.Subscribe(limited(t), "readings", "")
		}
		if !errors.Is(err, node.ErrDenied) {
			t.Errorf("the stolen device got %v", err)
		}
	})
}
