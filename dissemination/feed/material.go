package feed

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxWriterLocks limits the cells whose locks a feed caches. A cell that is evicted gets
	// a new lock.
	maxWriterLocks = 4096
	// maxPrecomputed limits the cells that are made ahead for the next feed.
	maxPrecomputed = 1024
)

// KeyMaterial holds the randomness of one feed, and the locks and tag secrets that have been
// computed from it. None of that depends on the feed's header, so it can be computed before
// the feed starts. It is safe for concurrent use.
type KeyMaterial struct {
	space  *credentials.Space
	keys   *wire.WriterKeys
	locker *lock.Locker
	maker  *tag.Maker
	work   *Work
	// routes is set if the type has an attribute that is only for routing, and so is in tags
	// but not in locks.
	routes bool
	// taken is set once a Writer has it. Two feeds with the same randomness would have the
	// same locks, by which anyone could link their events.
	taken atomic.Bool

	cells   memo[string, *cell]
	secrets memo[credentials.Credential, *tag.Secret]
}

// A cell is the lock of the events that agree in their access attributes.
type cell struct {
	name   string
	lock   *Lock
	secret []byte
	// leaves and secrets are those of the cell's first event. events counts its events.
	leaves  []credentials.Credential
	secrets [][]*tag.Secret
	events  atomic.Uint64

	keyed sync.Once
	key   eventKey
}

// NewKeyMaterial draws the randomness of a feed. earlier may be nil. If it belongs to another feed
// of the type, the precomputed tables that are valid in every epoch are taken over from it.
func NewKeyMaterial(space *credentials.Space, keys *wire.WriterKeys, earlier *KeyMaterial, work *Work) (*KeyMaterial, error) {
	locker, err := lock.NewLocker(space, keys)
	if err != nil {
		return nil, fmt.Errorf("start a feed: %w", err)
	}
	maker, err := tag.NewMaker(space, keys)
	if err != nil {
		return nil, fmt.Errorf("start a feed: %w", err)
	}
	if earlier != nil {
		locker.Succeed(earlier.locker)
	}
	routes := slices.ContainsFunc(space.Type.Attributes, func(a *schema.Attribute) bool { return a.Use == schema.Route })
	return &KeyMaterial{
		routes:  routes,
		space:   space,
		keys:    keys,
		locker:  locker,
		maker:   maker,
		work:    work,
		cells:   newMemo[string, *cell](maxWriterLocks),
		secrets: newMemo[credentials.Credential, *tag.Secret](maxTagSecrets),
	}, nil
}

// Precompute computes ahead of time the cells that an earlier feed has used more than once, the
// latest first, for as long as more reports true. Both feeds must have the same credential
// space.
func (s *KeyMaterial) Precompute(earlier *KeyMaterial, more func() bool) {
	cells := earlier.cells.results.Values()
	for i, made := len(cells)-1, 0; i >= 0 && made < maxPrecomputed && more(); i-- {
		if c := cells[i](); c.events.Load() > 1 {
			s.cells.get(c.name, func() *cell { return s.makeCell(c.name, c.leaves) })
			made++
		}
	}
}

// get returns an event's cell and, per dimension, the secret of each credential
// that it carries. The caller must not change those.
func (s *KeyMaterial) get(values schema.Values) (*cell, [][]*tag.Secret) {
	name := lock.Cell(s.space, values)
	c, warm := s.cells.peek(name) // get would allocate its closure for every event
	if !warm {
		c = s.cells.get(name, func() *cell { return s.makeCell(name, s.space.Leaves(values)) })
	}
	if !s.routes {
		return c, c.secrets
	}
	// The event may differ from the cell's first in attributes that only route.
	secrets := slices.Clone(c.secrets)
	for d, leaf := range s.space.Leaves(values) {
		if leaf != c.leaves[d] {
			secrets[d] = s.secretsOf(leaf)
		}
	}
	return c, secrets
}

// makeCell makes the lock and the missing secrets on all cores at once.
func (s *KeyMaterial) makeCell(name string, leaves []credentials.Credential) *cell {
	s.work.LocksMade.Add(1)
	c := &cell{name: name, leaves: leaves, secrets: make([][]*tag.Secret, len(leaves))}
	carried := make([][]credentials.Credential, len(leaves))
	var making sync.WaitGroup
	for d, leaf := range leaves {
		carried[d] = s.space.Lineage(leaf)
		making.Go(func() { c.secrets[d] = s.secretsOf(leaf) })
	}
	encoded, secret := s.locker.Lock(carried)
	c.lock, c.secret = NewLock(encoded), secret
	making.Wait()
	return c
}

// secretsOf returns the tag secrets of a credential and of all that contain it.
func (s *KeyMaterial) secretsOf(leaf credentials.Credential) []*tag.Secret {
	lineage := s.space.Lineage(leaf)
	secrets := make([]*tag.Secret, len(lineage))
	var making sync.WaitGroup
	for level, c := range lineage {
		var warm bool
		secrets[level], warm = s.secrets.peek(c)
		if warm {
			continue
		}
		making.Go(func() {
			secrets[level] = s.secrets.get(c, func() *tag.Secret {
				s.work.TagSecrets.Add(1)
				return s.maker.Secret(c)
			})
		})
	}
	making.Wait()
	return secrets
}
