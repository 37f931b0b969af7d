package current

import (
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A List is one version of a type's patterns, in the generation in force. At gives those of earlier generations.
type List struct {
	*credentials.List
	// Signed returns what publishers are sent. The first call signs it.
	Signed func() *wire.Signed

	generation uint32
	version    uint64
}

// listIn returns the list that a transaction sees. It may have tens of thousands of patterns, so it is read only if it
// differs from that of the last policy.
func (c *Cache) listIn(t store.Tx, settings *policy.Settings, typ string) (*List, error) {
	generation, version := settings.Rotations.Generation(), settings.ListVersion(typ)
	if last := c.policy.Load(); last != nil {
		if l := last.Lists[typ]; l != nil && l.generation == generation && l.version == version {
			return l, nil
		}
	}
	stored, err := t.Patterns(typ)
	if err != nil {
		return nil, err
	}
	l := &List{List: credentials.NewList(stored, generation), generation: generation, version: version}
	l.Signed = sync.OnceValue(func() *wire.Signed {
		body := &wire.PatternList{Type: typ, Generation: generation, Version: version, Patterns: l.Patterns()}
		return c.issuer.Signer().Sign(cert.PatternsDomain, wire.Marshal(body))
	})
	return l, nil
}
