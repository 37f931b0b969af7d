package audience

import (
	"errors"

	keys "github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// ToPublish returns a type's audience as it stands, or an ErrInvalid if that is empty.
func (l *Lists) ToPublish(typ string) (*List, error) {
	list := l.State().byType[typ]
	if list == nil || len(list.pins) == 0 {
		return nil, errkind.Invalidf(`the audience of %s is empty, so nobody could read the event; `+
			`run "hedgerow audience add %[1]s NAME"`, typ)
	}
	return list, nil
}

// Wrap encrypts one of a feed's secrets to the members of a list. The result needs no
// watching for later revocations, since each revocation ends the feed.
func (l *Lists) Wrap(list *List, f *feed.Feed, secret []byte) ([]byte, error) {
	var readers []*keys.PublicKey
	for _, pin := range list.pins {
		if l.isRevoked(pin) {
			continue
		}
		key, err := keys.Verify(l.network, pin.Peer, signedKeyOf(pin))
		if err != nil {
			return nil, err
		}
		readers = append(readers, key)
	}
	if len(readers) == 0 {
		return nil, errkind.Invalidf(`all in the audience of %s have been revoked, so nobody could read the event; `+
			`run "hedgerow audience add %[1]s NAME"`, list.typ)
	}
	return keys.Wrap(readers, f.ID[:], secret)
}

// Unwrap returns the secret that another node's Wrap encrypted, or feed.ErrWithheld if
// this member was not in the list.
func (l *Lists) Unwrap(f *feed.Feed, wrapped []byte) ([]byte, error) {
	secret, err := l.key.Unwrap(wrapped, f.ID[:])
	if errors.Is(err, keys.ErrOutside) {
		return nil, feed.ErrWithheld
	}
	return secret, err
}
