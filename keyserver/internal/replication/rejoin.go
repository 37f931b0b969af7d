package replication

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// After a rekey the primary no longer knows a replica's peer id, which derives from the old seed. The replica proves who
// it is by its own key, which no other folder or backup holds, and is then welcomed as it was when it joined.

// proven is what a replica signs. It names both ends of one connection, so it is of no use to anybody who is shown it.
func proven(replica, primary peer.ID) []byte { return wire.Join(string(replica), string(primary)) }

// prove adds to a request the proof that the local end of a connection has a replica's own key.
func prove(req *wire.ReplicaRequest, self *store.ReplicaFile, id credentials.Network, conn network.Conn) error {
	key, public, err := self.OwnKey()
	req.OwnKey = []byte(public)
	req.Proof = cert.NewSigner(id, key).Sign(cert.ReplicaDomain, proven(conn.LocalPeer(), conn.RemotePeer())).GetSignature()
	return err
}

// provenKey returns the own key that a request proves its sender to have, or a refusal.
func provenKey(req *wire.ReplicaRequest, id credentials.Network, conn network.Conn) (peer.ID, error) {
	key, signed := peer.ID(req.GetOwnKey()), &wire.Signed{Body: proven(conn.RemotePeer(), conn.LocalPeer()), Signature: req.GetProof()}
	if cert.Verify(id, cert.ReplicaDomain, key, signed) != nil {
		return "", fault.Denied(drops.Forged, "the replica has shown no key of its own; run the same hedgerow on both")
	}
	return key, nil
}

// newWelcome returns the master seeds, with what else a replica needs to start.
func newWelcome(t store.Tx, settings *policy.Settings, r *policy.Replica) (*wire.ReplicaWelcome, error) {
	keys, err := t.MasterKeys(settings)
	if err != nil {
		return nil, err
	}
	welcome := &wire.ReplicaWelcome{Seed: keys.Seed[:], Identity: r.Identity}
	for _, seed := range keys.Seeds()[1:] {
		welcome.FormerSeeds = append(welcome.FormerSeeds, seed[:])
	}
	welcome.Settings, err = json.Marshal(settings)
	return welcome, err
}

// readWelcome returns what is in a welcome, if it has the master key of a network.
func readWelcome(welcome *wire.ReplicaWelcome, id credentials.Network) (*policy.Settings, store.MasterKeys, error) {
	var settings policy.Settings
	seeds, _ := store.SeedsFrom(append([][]byte{welcome.GetSeed()}, welcome.GetFormerSeeds()...))
	if json.Unmarshal(welcome.GetSettings(), &settings) == nil && settings.Network == id {
		if keys, ok := store.MatchSeeds(&settings, seeds); ok {
			return &settings, keys, nil
		}
	}
	return nil, store.MasterKeys{},
		errors.New("the primary sent another network's key, or settings that cannot be read; run the same hedgerow on both")
}

// rejoin takes the seed and settings of a later authority, and then returns fault.ErrRekeyed. Whoever sent them needs no
// other credentials, since only the true primary has a seed that the pinned recovery key vouches for.
func (f *Follower) rejoin(welcome *wire.ReplicaWelcome) error {
	folder, authority := f.config.Folder, f.config.Authority
	settings, keys, err := readWelcome(welcome, folder.Initial.Network)
	if err != nil {
		return err
	}
	if err := authority.Follow(keys.Succession.Wire()); err != nil {
		return fmt.Errorf("the primary's new master key will not do: %w", err)
	}
	if keys.Rekeyed() <= folder.Keys.Rekeyed() || !keys.Succession.InForce().Authority.Equal(authority.Succession().InForce().Authority) {
		return fmt.Errorf("%w: the primary sent a master key that has been replaced", drops.Replayed)
	}
	if settings.Version != store.FormatVersion {
		return fault.WrongVersion("the primary's state", settings.Version, store.FormatVersion)
	}
	return cmp.Or(folder.DB.UpdateLocal(func(t store.Tx) error {
		if err := t.AddSeeds(keys.Seeds()...); err != nil {
			return err
		}
		// What has been copied so far may have come from a thief, so the replica issues nothing until it has it all anew.
		return errors.Join(t.PutSettings(settings), t.PutPinned(authority.Succession()), t.PutProgress(store.Progress{}))
	}), fault.ErrRekeyed)
}
