package journal

import (
	"os"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Opening and mapping a segment costs as much as all the rest of reading a feed of one event. So after such a read the
// segment stays open for the next, until the next Trim. After a large read it does not, since the pages that were
// touched would stay resident.
const (
	maxMappedSegments = 4
	smallReadBytes    = 64 << 10
)

func newMapped() *lru.Cache[*segment, struct{}] {
	// This fails only for a size that is not positive.
	mapped, _ := lru.NewWithEvict(maxMappedSegments, func(s *segment, _ struct{}) { s.unmap() })
	return mapped
}

// keepMapped keeps a segment open for reading, if it is sealed and has been checked.
func (j *Journal) keepMapped(s *segment) {
	j.mu.RLock()
	sealed := s.sealed
	j.mu.RUnlock()
	if _, kept := j.mapped.Get(s); kept || !sealed || !s.checked.Load() {
		return
	}
	s.mu.Lock()
	if s.mapped == nil && !s.removed {
		s.mapped, _ = openFile(s.path, os.O_RDONLY) // The next read meets any error again, and reports it.
	}
	s.mu.Unlock()
	j.mapped.Add(s, struct{}{})
}

func (s *segment) unmap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mapped != nil {
		s.mapped.close()
		s.mapped = nil
	}
}
