package history

import (
	"maps"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

// Positions are those of a cursor of the first release, which knew feeds only by their ids. Each can be turned into a
// span only once its feed's header has been found. The nil Positions lists no feed.
type Positions struct {
	at map[feed.ID]uint64
	// unmet has the unfinished feeds whose headers have not been found.
	unmet map[feed.ID]bool
}

// NewPositions returns those of a checkpoint, or nil if it has none.
func NewPositions(point progress.Checkpoint) *Positions {
	if len(point.Positions) == 0 {
		return nil
	}
	p := &Positions{at: maps.Clone(point.Positions), unmet: map[feed.ID]bool{}}
	for id, at := range p.at {
		if at != progress.End && point.SeeksFeeds() {
			p.unmet[id] = true
		}
	}
	return p
}

// Save returns the positions for a checkpoint.
func (p *Positions) Save() map[feed.ID]uint64 {
	if p == nil {
		return nil
	}
	return maps.Clone(p.at)
}

// Unmet reports whether an unfinished feed has yet to be found. It may be anybody's, and of any age.
func (p *Positions) Unmet() bool { return p != nil && len(p.unmet) > 0 }

// GiveUp stops the search for the feeds that have not been found.
func (p *Positions) GiveUp() {
	if p != nil {
		clear(p.unmet)
	}
}

func (p *Positions) get(id feed.ID) (at uint64, listed bool) {
	if p != nil {
		at, listed = p.at[id]
	}
	return at, listed
}

func (p *Positions) lists(id feed.ID) bool {
	_, listed := p.get(id)
	return listed
}

func (p *Positions) meet(id feed.ID) (at uint64, listed bool) {
	if p != nil {
		delete(p.unmet, id)
	}
	return p.get(id)
}
