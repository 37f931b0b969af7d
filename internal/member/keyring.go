package member

import (
	"slices"
	"sync"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Key is any of the three kinds that the key server issues for one epoch: a
// subscriber's, a publisher's, or the one for a member's attributes.
type Key interface{ GetEpoch() *wire.Epoch }

func epochOf(key Key) credentials.Epoch { return credentials.EpochFrom(key.GetEpoch()) }

// A Keyring holds one kind of key, by epoch. The zero Keyring is empty, and it is
// safe for concurrent use.
type Keyring[K Key] struct {
	mu sync.Mutex
	// keys are in the order of their epochs.
	keys    []K
	horizon credentials.Epoch
}

// Get returns the key for an epoch, or nil.
func (r *Keyring[K]) Get(e credentials.Epoch) (key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i, found := r.search(e); found {
		return r.keys[i]
	}
	return key
}

// All returns the keys, oldest first.
func (r *Keyring[K]) All() []K {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.keys)
}

// Horizon returns the epoch up to which keys have been fetched ahead, or zero if none
// have. Renewal goes on from there.
func (r *Keyring[K]) Horizon() credentials.Epoch {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.horizon
}

// SetHorizon has renewal go on from an epoch, whether or not its key is held.
func (r *Keyring[K]) SetHorizon(e credentials.Epoch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.horizon = e
}

// Add takes keys that were fetched out of turn, and leaves the horizon alone.
func (r *Keyring[K]) Add(keys ...K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.insert(keys)
}

// Extend takes keys that were fetched ahead, and moves the horizon to the latest.
func (r *Keyring[K]) Extend(keys []K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.extend(keys)
}

// Replace is Extend for a holder that never looks back. It drops the keys from
// before the present epoch, and also those from the first of the new keys on, which
// may have been issued under other grants.
func (r *Keyring[K]) Replace(keys []K, present credentials.Epoch) {
	if len(keys) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keys = slices.DeleteFunc(r.keys, func(held K) bool {
		return epochOf(held).Before(present) || !epochOf(held).Before(epochOf(keys[0]))
	})
	r.extend(keys)
}

// Trim bounds the keys of a holder that cannot tell which past epochs it will need.
// The latest of those stay.
func (r *Keyring[K]) Trim(s Schedule, now time.Time) {
	r.drop(s.Outdated)
	r.mu.Lock()
	defer r.mu.Unlock()
	past, _ := r.search(s.Epoch(now))
	r.keys = slices.Delete(r.keys, 0, max(0, past-maxPastEpochs))
}

func (r *Keyring[K]) drop(unwanted func(credentials.Epoch) bool) (dropped bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := len(r.keys)
	r.keys = slices.DeleteFunc(r.keys, func(key K) bool { return unwanted(epochOf(key)) })
	return len(r.keys) < before
}

func (r *Keyring[K]) extend(keys []K) {
	if len(keys) > 0 {
		r.insert(keys)
		r.horizon = epochOf(r.keys[len(r.keys)-1])
	}
}

func (r *Keyring[K]) insert(keys []K) {
	for _, key := range keys {
		if i, found := r.search(epochOf(key)); found {
			r.keys[i] = key
		} else {
			r.keys = slices.Insert(r.keys, i, key)
		}
	}
}

func (r *Keyring[K]) search(e credentials.Epoch) (int, bool) {
	return slices.BinarySearchFunc(r.keys, e, func(key K, e credentials.Epoch) int { return epochOf(key).Compare(e) })
}
