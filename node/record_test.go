package node_test

import (
	"errors"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
)

func TestTheEndOfABurstIsOnRecordBeforeTheNextRefresh(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		sensor := s.join("sensor", mayWrite)
		newSource(t, sensor).sendRandom(5)
		eventually(t, func() error {
			for _, f := range sensor.FeedRecords() {
				if f.Last == 5 && f.Heard.Sub(f.Started) < directory.FeedRefresh {
					return nil
				}
			}
			return errors.New("no early record has the last number")
		})
	})
}
