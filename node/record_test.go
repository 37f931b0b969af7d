package node_test

import (
	"errors"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func TestTheEndOfABurstIsOnRecordBeforeTheNextRefresh(t *testing.T) {
	t.Parallel()
	sensor := testnet.New(t, smallSchema).Node("sensor", mayWrite)
	newSource(t, sensor).sendRandom(5)
	eventually(t, func() error {
		feeds := sensor.FeedRecords()
		for _, f := range feeds {
			// An epoch may have ended in between.
			if (f.Last == 5 || len(feeds) > 1) && f.Heard.Sub(f.Started) < directory.FeedRefresh {
				return nil
			}
		}
		return errors.New("no early record has the last number")
	})
}
