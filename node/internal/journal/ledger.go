package journal

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

const ledgerName = "ledger.db"

type ledger struct {
	// file is opened by the first write.
	file *file
	own  map[string]ownFeed
}

// An ownFeed is a feed.Predecessor as it is stored.
type ownFeed struct {
	ID        feed.ID
	Ended     int64
	Abandoned bool
}

func (l *ledger) close() {
	if l.file != nil {
		l.file.close()
		l.file = nil
	}
}

func (j *Journal) ledgerPath() string { return filepath.Join(j.config.Dir, ledgerName) }

func (j *Journal) loadLedger() error {
	if err := checkFile(j.ledgerPath()); err != nil {
		return err
	}
	return viewFile(j.ledgerPath(), func(tx *bolt.Tx) error {
		summaries, err := j.readSummaries(tx)
		for _, s := range summaries {
			j.historyOf(s.feed).noteEvicted(s.spans)
		}
		return errors.Join(err, each(tx.Bucket(ownBucket), func(typ, value []byte) error {
			var own ownFeed
			if _, err := binary.Decode(value, binary.BigEndian, &own); err != nil {
				return err
			}
			j.ledger.own[string(typ)] = own
			return nil
		}))
	})
}

func (j *Journal) updateLedger(write func(*bolt.Tx) error) (err error) {
	l, path := &j.ledger, j.ledgerPath()
	if l.file == nil {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			l.file, err = j.create(path, 0, write)
			return err
		}
		l.file, err = rewriteFile(path, 0)
	}
	if err == nil {
		err = l.file.update(write)
	}
	if err != nil {
		l.close()
	}
	if isDamage(err) {
		j.setFileAside(path, err)
		l.file, err = j.create(path, 0, write)
	}
	return err
}

func (j *Journal) recordEvicted(feeds map[feed.ID]*history) error {
	return j.updateLedger(func(tx *bolt.Tx) error {
		for _, h := range feeds {
			if err := putSummary(tx, h.feed, h.evicted); err != nil {
				return err
			}
		}
		return nil
	})
}

func (j *Journal) recordForgotten(feeds []*history) error {
	return j.updateLedger(func(tx *bolt.Tx) error {
		for _, h := range feeds {
			if err := drop(tx.Bucket(feedsBucket), h.feed.ID[:]); err != nil {
				return err
			}
		}
		return nil
	})
}

// Previous returns this node's last feed of a type, for the next one to name.
func (j *Journal) Previous(typ string, now time.Time) feed.Predecessor {
	j.writing.Lock()
	defer j.writing.Unlock()
	own, ok := j.ledger.own[typ]
	if !ok {
		return feed.Predecessor{}
	}
	if own.Abandoned {
		own.Ended = min(own.Ended, now.UnixNano())
	}
	return feed.Predecessor{ID: own.ID, Ended: time.Unix(0, own.Ended), Abandoned: own.Abandoned}
}

// Begin notes that this node has started a feed. It counts as abandoned until End is called,
// so that a crash leaves it marked so.
func (j *Journal) Begin(f *feed.Feed) error {
	return j.recordOwn(f.Type, ownFeed{ID: f.ID, Ended: latestEventTime(f).UnixNano(), Abandoned: true})
}

// End notes that the feed last begun was closed.
func (j *Journal) End(f *feed.Feed, now time.Time) error {
	return j.recordOwn(f.Type, ownFeed{ID: f.ID, Ended: now.UnixNano()})
}

func (j *Journal) recordOwn(typ string, own ownFeed) error {
	j.writing.Lock()
	defer j.writing.Unlock()
	err := j.updateLedger(func(tx *bolt.Tx) error {
		encoded, err := binary.Append(nil, binary.BigEndian, own)
		return errors.Join(err, put(tx.Bucket(ownBucket), []byte(typ), encoded))
	})
	if err != nil {
		return j.writeError(err)
	}
	j.ledger.own[typ] = own
	return nil
}
