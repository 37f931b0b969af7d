package journal

import (
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// TrimDue reports whether Trim may have something to do. It never waits.
func (j *Journal) TrimDue(now time.Time) bool { return now.UnixNano() > j.trimAt.Load() }

// Trim deletes what is past its type's retention or over the limit.
func (j *Journal) Trim(now time.Time) {
	j.writing.Lock()
	defer j.writing.Unlock()
	j.trimmed = now
	j.forgetEvicted(now)
	j.trim(now)
}

// horizon returns the time of the oldest event of a type that is still served.
func (j *Journal) horizon(typ string, now time.Time) int64 {
	return now.Add(-j.config.Retain(typ)).UnixNano()
}

func (j *Journal) trim(now time.Time) {
	for _, s := range slices.Clone(j.segments) {
		switch horizon := j.horizon(s.typ, now); {
		case s.newest < horizon:
			j.evict(s, now)
		case s.oldest < horizon && s.file != nil:
			// A segment is deleted only once all its events have expired. If it stayed open, a
			// trickle of new events would hold the expired ones on disk.
			s.finish()
		}
	}
	for len(j.segments) > 0 && (j.bytes() > j.config.Limit || len(j.feeds) > maxFeeds) {
		j.evict(oldest(j.segments), now)
	}
	due := int64(math.MaxInt64)
	for _, s := range j.segments {
		due = min(due, s.newest+int64(j.config.Retain(s.typ)))
	}
	// Forgetting evicted feeds and finishing slow segments is not urgent, and is done every
	// trimInterval.
	if len(j.feeds) > 0 {
		due = min(due, j.trimmed.Add(trimInterval).UnixNano())
	}
	j.trimAt.Store(due)
}

// oldest returns the segment to evict first. Within a type that is always the one written
// first, whatever times the publishers' clocks gave to its events.
func oldest(segments []*segment) *segment {
	oldest, seen := segments[0], map[string]bool{}
	for _, s := range segments {
		if !seen[s.typ] && s.newest < oldest.newest {
			oldest = s
		}
		seen[s.typ] = true
	}
	return oldest
}

// evict deletes a segment, and then notes its numbers in the ledger. It frees the space first,
// since the disk may be full. If the note is lost, the worst outcome is that a subscriber is
// told of a gap where there may be none.
func (j *Journal) evict(s *segment, now time.Time) {
	j.mu.Lock()
	for _, h := range s.feeds {
		h.noteEvicted(h.spansIn(s))
	}
	j.mu.Unlock()
	j.delete(s)
	if err := j.recordEvicted(s.feeds); err != nil {
		j.config.Log.Warn(j.writeError(err).Error())
	}
	j.forgetEvicted(now)
}

func (j *Journal) delete(s *segment) {
	j.remove(s)
	if err := os.Remove(s.path); err != nil {
		j.config.Log.Warn("cannot delete a part of the event log", "error", err)
	}
}

// remove takes a segment out of the index, and waits for its readers.
func (j *Journal) remove(s *segment) {
	j.mu.Lock()
	j.segments = slices.DeleteFunc(j.segments, func(other *segment) bool { return other == s })
	for id, h := range s.feeds {
		h.place(s, nil)
		if len(h.extents) == 0 && len(h.evicted) == 0 {
			delete(j.feeds, id)
		}
	}
	j.mu.Unlock()
	if j.resumable[s.typ] == s {
		delete(j.resumable, s.typ)
	}
	s.mu.Lock()
	s.removed = true
	s.mu.Unlock()
	s.finish()
}

// forgetEvicted drops the notes on evicted feeds that nobody can ask for any more, or that are
// over the limit.
func (j *Journal) forgetEvicted(now time.Time) {
	var lapsed, evicted []*history
	for _, h := range j.feeds {
		switch {
		case len(h.extents) > 0:
		case latestEventTime(h.feed).UnixNano() < j.horizon(h.feed.Type, now):
			lapsed = append(lapsed, h)
		default:
			evicted = append(evicted, h)
		}
	}
	if excess := len(evicted) - maxEvictedFeeds; excess > 0 {
		slices.SortFunc(evicted, func(a, b *history) int { return a.feed.Started.Compare(b.feed.Started) })
		lapsed = append(lapsed, evicted[:excess]...)
	}
	if len(lapsed) == 0 {
		return
	}
	j.mu.Lock()
	for _, h := range lapsed {
		delete(j.feeds, h.feed.ID)
	}
	j.mu.Unlock()
	_ = j.recordForgotten(lapsed) // If this fails, they are forgotten again after the next start.
}

// setAside gives up a damaged segment, unless that has been done. The caller
// holds writing.
func (j *Journal) setAside(s *segment, cause error) {
	if !slices.Contains(j.segments, s) {
		return
	}
	j.remove(s)
	j.setFileAside(s.path, cause)
}

func (j *Journal) setFileAside(path string, cause error) {
	aside := path + damagedSuffix
	earlier, _ := fs.Glob(os.DirFS(j.config.Dir), "*"+damagedSuffix) // The pattern is valid.
	for _, name := range earlier[:max(0, len(earlier)-maxDamagedFiles+1)] {
		os.Remove(filepath.Join(j.config.Dir, name))
	}
	if os.Rename(path, aside) != nil {
		aside = path
	}
	j.config.Log.Warn("a damaged part of the event log is set aside; subscribers that need it will see a gap",
		"file", aside, "error", cause)
}
