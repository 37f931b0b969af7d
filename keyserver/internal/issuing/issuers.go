package issuing

import (
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// Issuers are those of the authority in force, and of the earlier ones under which events may still be retained. They
// are safe for concurrent use.
type Issuers struct {
	// InForce signs, and issues all but the keys for earlier authorities' generations.
	InForce *issuer.Issuer

	succession *cert.Succession
	mu         sync.Mutex
	// former is by the generation with which each began.
	former map[uint32]*issuer.Issuer
}

// NewIssuers returns the issuers of some master keys.
func NewIssuers(keys store.MasterKeys) *Issuers {
	is := &Issuers{InForce: keys.Issuer(), succession: keys.Succession, former: map[uint32]*issuer.Issuer{}}
	for generation, seed := range keys.Former {
		is.former[generation] = issuer.In(keys.Succession, seed)
	}
	return is
}

// of returns the issuer of a generation, or nil if its seed has been deleted or lost.
func (is *Issuers) of(generation uint32) *issuer.Issuer {
	if generation >= is.succession.InForce().Generation {
		return is.InForce
	}
	if is.succession.Skipped(generation) {
		return nil
	}
	is.mu.Lock()
	defer is.mu.Unlock()
	return is.former[is.succession.At(generation).Generation]
}

// KeepOnly forgets the earlier authorities whose seeds are not among some keys, and reports whether there were any.
func (is *Issuers) KeepOnly(keys store.MasterKeys) (forgot bool) {
	is.mu.Lock()
	defer is.mu.Unlock()
	for generation := range is.former {
		if _, kept := keys.Former[generation]; !kept {
			delete(is.former, generation)
			forgot = true
		}
	}
	return forgot
}
