package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	bolt "go.etcd.io/bbolt"
)

// Open reads the log in a folder, if there is one. It reads the ledger, and only those segments that the ledger does
// not have as sealed.
func Open(config Config) (*Journal, error) {
	files := folder{config.Dir, config.Log}
	j := &Journal{
		config:       config,
		folder:       files,
		ledger:       ledger{path: filepath.Join(config.Dir, ledgerName)},
		segmentBytes: min(max(config.Limit/16, minSegmentBytes), maxSegmentBytes),
		own:          map[string]ownFeed{},
		checkpoints:  checkpoints{files, map[string]bool{}},
		evicted:      evictedFeeds{},
		indexes:      newIndexCache(),
		mapped:       newMapped(),
	}
	entries, err := os.ReadDir(config.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the event log: %w", err)
	}
	outlines, err := j.loadLedger()
	if isDamage(err) {
		j.folder.setAside(j.ledger.path, err)
	} else if err != nil {
		return nil, j.folder.openError(j.ledger.path, err)
	}
	for _, entry := range entries {
		if err := j.loadFile(entry.Name(), outlines); err != nil {
			return nil, err
		}
	}
	// The outlines that are left have no file.
	for number, o := range outlines {
		j.checkpoints.drop(o.typ)
		j.number, j.ledger.removed, j.ledger.due = max(j.number, number), append(j.ledger.removed, number), true
		j.config.Log.Warn("a part of the event log is missing; subscribers that need it will see a gap",
			"file", j.newSegment(number).path)
	}
	if err := j.findOwnHeaders(); err != nil {
		return nil, err
	}
	j.saveLedgerIfDue()
	return j, nil
}

// loadFile deals with one file of the folder. If that is a segment, it takes its outline out of outlines.
func (j *Journal) loadFile(name string, outlines map[uint64]outline) error {
	stem, _, _ := strings.Cut(name, ".")
	number, notNumber := strconv.ParseUint(stem, 10, 63)
	if notNumber == nil {
		j.number = max(j.number, number)
	}
	switch {
	case strings.HasSuffix(name, draftSuffix), isCheckpointDraft(name):
		os.Remove(filepath.Join(j.config.Dir, name))
	case strings.HasSuffix(name, checkpointSuffix) && !j.ledger.sound:
		// Without the ledger, nothing would show that a segment has gone since the checkpoint was saved.
		j.checkpoints.deleteFile(filepath.Join(j.config.Dir, name))
	case notNumber == nil && name == stem+segmentSuffix:
		s := j.newSegment(number)
		if o, known := outlines[number]; known {
			s.outline, s.saved = o, true
			delete(outlines, number)
		}
		return j.loadSegment(s)
	}
	return nil
}

func (j *Journal) loadSegment(s *segment) error {
	j.segments = append(j.segments, s)
	if s.sealed {
		return nil
	}
	err := s.viewSummaries(func(tx *bolt.Tx) error {
		typ, err := get(tx.Bucket(metaBucket), typeKey)
		if err != nil {
			return err
		}
		s.typ = string(typ)
		s.index, err = readIndex(tx)
		return err
	})
	if cause := errors.Unwrap(err); isDamage(cause) {
		j.giveUp(s, cause)
		return nil
	} else if err != nil {
		return j.folder.openError(s.path, cause)
	}
	s.measure()
	for _, summaries := range s.index {
		for _, held := range summaries {
			s.include(held)
		}
	}
	for _, other := range j.segments {
		if !other.sealed && other.typ == s.typ && (other != s || !j.resumable(s)) {
			j.seal(other)
		}
	}
	return nil
}
