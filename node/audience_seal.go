package node

import (
	"context"
	"errors"

	"github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// Audience seals an event to the members that AddToAudience has pinned for its
// type. Nobody else can read it, not even the key server, and they too need a
// grant. If there are none, or all have been revoked, Publish gives ErrInvalid.
func Audience() PublishOption {
	return func(o *publishOptions) { o.audience = currentAudience }
}

func currentAudience(_ context.Context, p *publisher) (sealer, error) {
	list := p.node.audiences.all()[p.typ]
	if list == nil || len(list.pins) == 0 {
		return nil, invalidf(`the audience of %s is empty, so nobody could read the event; run "hedgerow audience add %[1]s NAME"`, p.typ)
	}
	return list, nil
}

// seal need not watch for revocations, since each one ends the feed.
func (l *allowList) seal(f *feed.Feed, secret []byte) ([]byte, error) {
	network := l.node.membership.Load().authority.Network()
	var keys []*audience.PublicKey
	for _, pin := range l.pins {
		if l.node.isRevoked(pin) {
			continue
		}
		key, err := audience.Verify(network, pin.Peer, signedKeyOf(pin))
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, invalidf(`all in the audience of %s have been revoked, so nobody could read the event; run "hedgerow audience add %[1]s NAME"`, l.typ)
	}
	return audience.Wrap(keys, f.ID[:], secret)
}

// openAudience returns the secret in a wrap's audience part, or feed.ErrWithheld.
func (n *Node) openAudience(f *feed.Feed, part []byte) ([]byte, error) {
	secret, err := n.audiences.key.Unwrap(part, f.ID[:])
	if errors.Is(err, audience.ErrOutside) {
		return nil, feed.ErrWithheld
	}
	return secret, err
}
