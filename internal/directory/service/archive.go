package service

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	archiveHeader = "hedgerow feed records, version 1"
	// archiveInterval bounds how far the last number of an open feed on disk lags behind the
	// one in memory.
	archiveInterval = 5 * time.Second
	// archiveSlack is how many lines the file may gain, beyond doubling, before
	// it is written afresh.
	archiveSlack = 1024
)

var errArchive = errors.New("this bootstrap peer cannot write feed records to its disk; its log says why")

// An archive is the file in which a key server or relay keeps heads. A
// publisher that has gone cannot put its records back, and without them nobody
// would know what a subscriber has missed.
//
// Records are appended, one a line. Their signatures show up any damage, which
// costs only the lines that it touches.
type archive struct {
	// mu is held while writing, so puts that come meanwhile share the next write.
	mu     sync.Mutex
	file   *os.File // nil if it must be written afresh
	cursor uint64   // the set's, at the last write
	// written has each head as it is in the file.
	written map[directory.Key]*directory.Feed
	room    int // in lines
	failing bool
}

// restore fills the set from the archive, and writes that afresh. It fails if the
// file cannot be read, or if a damaged one cannot be copied aside first: writing
// it would then lose records that may be sound.
func (s *Service) restore() error {
	path := s.cfg.Archive
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot read the feed records: %w; check that file's owner and its disk", err)
	}
	lost := err != nil
	if err == nil {
		if damage := s.load(content); damage != nil {
			lost = true
			aside := path + ".damaged"
			if err := statefile.Write(aside, content); err != nil {
				return fmt.Errorf("cannot keep a copy of damaged feed records: %w", err)
			}
			s.cfg.Log.Warn("some feed records cannot be read; running members will put back those they hold, "+
				"and subscribers that are away may miss the other feeds", "file", path, "copy", aside, "error", damage)
		}
	}
	if lost && s.cfg.ArchiveLost != nil {
		if err := s.cfg.ArchiveLost(); err != nil {
			return err
		}
	}
	_ = s.save(true) // it has logged why, and will try again
	return nil
}

// load puts an archive's sound records in the set, and returns the first damage.
func (s *Service) load(content []byte) (damage error) {
	header, lines, _ := bytes.Cut(content, []byte("\n"))
	if string(header) != archiveHeader {
		damage = fmt.Errorf("the first line is not %q", archiveHeader)
	}
	number := 1
	for line := range bytes.Lines(lines) {
		number++
		r, err := s.parseLine(line)
		switch {
		case err == nil:
			_ = s.set.Put(r) // it keeps the newest, within its limits
		case damage == nil && !errors.Is(err, drops.Expired):
			damage = fmt.Errorf("line %d: %w", number, err)
		}
	}
	return damage
}

func (s *Service) parseLine(line []byte) (*directory.Record, error) {
	data, err := base64.StdEncoding.AppendDecode(nil, line)
	if err != nil {
		return nil, err
	}
	signed, body := new(wire.SignedRecord), new(wire.Record)
	if err := wire.Unmarshal(data, signed); err != nil {
		return nil, err
	}
	if err := wire.Unmarshal(signed.GetRecord().GetBody(), body); err != nil {
		return nil, err
	}
	// The record's date was checked when it was put. If it now lies ahead, this
	// machine has started with its clock behind, which must not cost the record.
	now := s.cfg.Env.Clock.Now()
	if made := time.Unix(0, body.GetVersion()); made.After(now) {
		now = made
	}
	return directory.Verify(s.cfg.Authority, s.cfg.Verifier, signed, now)
}

// saveRegularly regularly writes the changes that no put has to wait for, which are the rising
// numbers of open feeds.
func (s *Service) saveRegularly() {
	for s.pause(archiveInterval, nil) {
		_ = s.save(true)
	}
}

// save returns once the archive has every feed in the set, and knows which are closed. If all
// is set, it also has their latest numbers.
func (s *Service) save(all bool) error {
	if s.cfg.Archive == "" {
		return nil
	}
	a := &s.archive
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.ctx.Err() != nil {
		return ErrClosed
	}
	return s.saveLocked(all)
}

func (s *Service) saveLocked(all bool) (err error) {
	a := &s.archive
	records, cursor := s.feedsSince(a.cursor)
	switch {
	case !all && !slices.ContainsFunc(records, a.lacks):
		return nil
	case a.file == nil || len(records) > a.room:
		records, cursor = s.feedsSince(0)
		err = a.rewrite(s.cfg.Archive, records)
	case len(records) > 0:
		err = a.append(records)
	}
	if err != nil {
		if !a.failing {
			s.cfg.Log.Error("cannot write feed records; a key server refuses new publishers until it can", "error", err)
		}
		a.failing = true
		a.close() // it may end in half a line
		return errArchive
	}
	for _, r := range records {
		a.written[r.Key()] = r.Feed
	}
	a.cursor, a.failing = cursor, false
	return nil
}

// closeArchive writes the last changes. No write follows.
func (s *Service) closeArchive() {
	a := &s.archive
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.file != nil {
		_ = s.saveLocked(true)
		a.close()
	}
}

func (s *Service) feedsSince(cursor uint64) (records []*directory.Record, next uint64) {
	records, next = s.since(cursor)
	return slices.DeleteFunc(records, func(r *directory.Record) bool { return r.Feed == nil }), next
}

// lacks reports whether a record tells of a new feed or a newly closed one, and not just of a
// higher number.
func (a *archive) lacks(r *directory.Record) bool {
	old := a.written[r.Key()]
	return old == nil || old.ID != r.Feed.ID || r.Feed.Closed && !old.Closed
}

func (a *archive) rewrite(path string, records []*directory.Record) (err error) {
	a.close()
	if err := statefile.Write(path, append([]byte(archiveHeader+"\n"), encodeLines(records)...)); err != nil {
		return err
	}
	a.written, a.room = map[directory.Key]*directory.Feed{}, len(records)+archiveSlack
	a.file, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

func (a *archive) append(records []*directory.Record) error {
	a.room -= len(records)
	if _, err := a.file.Write(encodeLines(records)); err != nil {
		return err
	}
	return a.file.Sync()
}

func (a *archive) close() {
	if a.file != nil {
		a.file.Close()
		a.file = nil
	}
}

func encodeLines(records []*directory.Record) []byte {
	var lines bytes.Buffer
	for _, r := range records {
		lines.WriteString(base64.StdEncoding.EncodeToString(wire.Marshal(r.Signed)) + "\n")
	}
	return lines.Bytes()
}
