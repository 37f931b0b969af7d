package journal

import (
	"errors"
	"math"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// readFirstLedger reads a ledger of firstVersion, which Open then replaces. It has no outlines, its notes on evicted
// feeds are like a segment's summaries, and of the node's own feeds it has no headers.
func (j *Journal) readFirstLedger(tx *bolt.Tx) error {
	if err := checkLayout(tx, [][]byte{feedsBucket, ownBucket}); err != nil {
		return err
	}
	j.ledger.due = true
	return errors.Join(
		eachSummary(tx, func(s *summary) { j.evicted[s.id] = s }),
		each(tx.Bucket(ownBucket), func(typ, value []byte) error {
			d := decoder{rest: value}
			id := feed.ID(d.raw(len(feed.ID{})))
			j.own[string(typ)] = ownFeed{id: id, end: feed.End{Time: time.Unix(0, d.int64()), Abandoned: d.bool()}}
			return d.err
		}),
	)
}

// findOwnHeaders completes what readFirstLedger read, for those of the node's last feeds that the segments have.
func (j *Journal) findOwnHeaders() error {
	if j.ledger.sound {
		return nil
	}
	for typ, own := range j.own {
		err := retry(j.giveUp, func() error {
			for h, err := range j.walk(j.segmentsOf(typ), j.config.Self, math.MaxInt64, backward) {
				if err != nil {
					return err
				}
				if h.id != own.id {
					continue
				}
				own.end.Last = h.furthest().last()
				own.feed, err = j.feedOf(h)
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
		j.own[typ] = own
	}
	return nil
}
