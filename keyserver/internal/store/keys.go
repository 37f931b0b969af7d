package store

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// MasterKeys are the seeds that a key server holds, matched with the authorities of its network.
type MasterKeys struct {
	// Succession is never nil, even if the network has no recovery key.
	Succession *cert.Succession
	// Seed is that of the authority in force.
	Seed MasterSeed
	// Former has the seeds of earlier authorities, by the generation with which each began.
	Former map[uint32]MasterSeed
}

// MatchSeeds picks out the seeds of a network's authorities, and reports whether that of the one in force is among them.
func MatchSeeds(settings *policy.Settings, seeds []MasterSeed) (keys MasterKeys, ok bool) {
	keys = MasterKeys{Succession: settings.Succession, Former: map[uint32]MasterSeed{}}
	for _, seed := range seeds {
		if keys.Succession == nil && seed.Network() == settings.Network {
			keys.Succession = issuer.New(seed).Authority().Succession()
		}
	}
	if keys.Succession == nil || keys.Succession.Network() != settings.Network {
		return MasterKeys{}, false
	}
	for _, seed := range seeds {
		public := issuer.PublicKey(seed)
		for _, authority := range keys.Succession.Authorities() {
			if authority.Authority.Equal(public) {
				keys.Former[authority.Generation] = seed
			}
		}
	}
	keys.Seed, ok = keys.Former[keys.Rekeyed()]
	delete(keys.Former, keys.Rekeyed())
	return keys, ok
}

// Rekeyed returns the generation with which the authority in force began.
func (k MasterKeys) Rekeyed() uint32 { return k.Succession.InForce().Generation }

// Seeds returns them all, that of the authority in force first.
func (k MasterKeys) Seeds() []MasterSeed {
	seeds := []MasterSeed{k.Seed}
	for _, generation := range slices.Sorted(maps.Keys(k.Former)) {
		seeds = append(seeds, k.Former[generation])
	}
	return seeds
}

// Issuer returns that of the authority in force.
func (k MasterKeys) Issuer() *issuer.Issuer { return issuer.In(k.Succession, k.Seed) }

// MasterKeys reads the master key's file, and matches it with some settings. The file is written only during
// transactions, so it goes with the settings that this one sees.
func (t Tx) MasterKeys(settings *policy.Settings) (MasterKeys, error) {
	seeds, err := ReadSeeds(t.masterPath())
	if err != nil {
		return MasterKeys{}, err
	}
	keys, ok := MatchSeeds(settings, seeds)
	if !ok {
		return keys, fmt.Errorf("%s is not the key of the network in %s; restore both from the same backup", t.masterPath(), t.path())
	}
	return keys, nil
}

// AddSeeds puts further seeds in the master key's file, and does so even if the transaction is then undone. They count
// only once stored settings name their authorities.
func (t Tx) AddSeeds(added ...MasterSeed) error {
	seeds, err := ReadSeeds(t.masterPath())
	if err != nil {
		return err
	}
	for _, seed := range added {
		if !slices.Contains(seeds, seed) {
			seeds = append(seeds, seed)
		}
	}
	return writeSeeds(filepath.Dir(t.path()), seeds...)
}

// TendSeeds deletes from the master key's file each seed that is not needed: that of an authority under which nothing
// can be retained any more, or that of a rekey which was cut short. It returns the keys that are left.
func (t Tx) TendSeeds(settings *policy.Settings, types *schema.Schema, now time.Time) (MasterKeys, error) {
	seeds, err := ReadSeeds(t.masterPath())
	if err != nil {
		return MasterKeys{}, err
	}
	keys, ok := MatchSeeds(settings, seeds)
	if !ok {
		return keys, fault.Damaged(t.masterPath(), errors.New("it has changed"))
	}
	authorities := keys.Succession.Authorities()
	for i, successor := range authorities[1:] {
		if !settings.MayRetain(successor.Generation-1, types.LongestRetain(), now) {
			delete(keys.Former, authorities[i].Generation)
		}
	}
	if kept := keys.Seeds(); len(kept) < len(seeds) {
		return keys, writeSeeds(filepath.Dir(t.path()), kept...)
	}
	return keys, nil
}

func (t Tx) masterPath() string { return filepath.Join(filepath.Dir(t.path()), MasterName) }
