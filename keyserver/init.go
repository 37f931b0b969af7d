// Package keyserver is a network's authority. It enrols members, stores their grants, issues each epoch's keys, and is
// the first bootstrap peer. It never carries an event.
//
// [Init] creates a network in a state folder and [Start] serves it. An [Admin] works on the same folder whether or not
// the server is running, or from afar as an administrator.
package keyserver

import (
	"cmp"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/address"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// ErrInvalid is wrapped by errors for a bad schema, grant, name or address.
var ErrInvalid = fault.ErrInvalid

// DefaultEpoch is how long keys last unless InitOptions says otherwise.
const DefaultEpoch = time.Hour

// maxPrefetch is in epochs. Each of them costs every subscription a set of keys.
const maxPrefetch = 168

// InitOptions describe a new network.
type InitOptions struct {
	// Schema is TOML.
	Schema string
	// Listen and Announce hold host:port or multiaddresses. Without Listen the
	// server stays on loopback, unless an announced address is elsewhere. Init
	// replaces port 0 with a free one.
	Listen, Announce []string
	// Epoch is how long keys last: at least a second, or zero for DefaultEpoch.
	Epoch time.Duration
	// Prefetch is how far ahead members fetch keys, and so how long the network
	// outlasts its key servers. It is rounded up to whole epochs, at least one.
	Prefetch time.Duration
	// Env is for Hedgerow's own simulations; see Config.Env.
	Env env.Env
}

// Init creates a network in dir. It never replaces one, whole or damaged.
func Init(dir string, options InitOptions) error {
	seed := store.NewMasterSeed()
	initial, err := newSettings(seed, options)
	if err != nil {
		return err
	}
	return store.Create(dir, seed, initial)
}

func newSettings(seed store.MasterSeed, options InitOptions) (*policy.Settings, error) {
	if _, err := schema.Parse(options.Schema); err != nil {
		return nil, fault.Invalid(err)
	}
	epoch := cmp.Or(options.Epoch, DefaultEpoch)
	if epoch < policy.MinEpoch || epoch > policy.MaxEpoch {
		return nil, fault.Invalidf("an epoch of %s is out of range; choose from a second to a year, such as 1h", epoch)
	}
	if options.Prefetch < 0 || options.Prefetch/maxPrefetch > epoch {
		return nil, fault.Invalidf("a prefetch of %s is out of range; choose up to %d epochs, or longer epochs",
			options.Prefetch, maxPrefetch)
	}
	addrs, err := address.Fix(options.Env, options.Listen, options.Announce)
	if err != nil {
		return nil, err
	}
	reachable, err := addrs.Reachable()
	if err != nil {
		return nil, err
	}
	id, err := seed.PeerID("")
	if err != nil {
		return nil, err
	}
	return &policy.Settings{
		Version:       store.FormatVersion,
		Network:       seed.Network(),
		Created:       options.Env.Clock.Now().UTC(),
		Peer:          id,
		Schema:        options.Schema,
		SchemaVersion: 1,
		Epoch:         epoch.Truncate(time.Millisecond), // Members are told it in milliseconds.
		Prefetch:      options.Prefetch,
		Addresses:     addrs,
		Reachable:     reachable,
	}, nil
}
