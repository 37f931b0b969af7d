package p2p

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A borrowedHost is an application's. Neither it nor its connections are closed here.
type borrowedHost struct{ host.Host }

func (borrowedHost) Close() error { return nil }

func isBorrowed(h host.Host) bool {
	_, ok := h.(borrowedHost)
	return ok
}

// HangUp closes a connection, unless the host is an application's.
func HangUp(h host.Host, c network.Conn) {
	if !isBorrowed(h) {
		c.Close()
	}
}

// IDService returns libp2p's identify service, if the host is one that NewHost made.
func IDService(h host.Host) (_ identify.IDService, ok bool) {
	own, ok := h.(*ownHost)
	if !ok {
		return nil, false
	}
	return own.Host.(interface{ IDService() identify.IDService }).IDService(), true
}

// Borrow returns an application's host in a form that is safe to use as one from
// NewHost, along with its identity.
func Borrow(h host.Host) (host.Host, ed25519.PrivateKey, error) {
	key := h.Peerstore().PrivKey(h.ID())
	if key == nil {
		return nil, nil, errors.New("its peerstore does not hold its private key")
	}
	if key.Type() != crypto.Ed25519 {
		return nil, nil, fmt.Errorf("its identity is %s, and a member's must be Ed25519; make it with crypto.GenerateEd25519Key",
			key.Type())
	}
	raw, err := key.Raw()
	return borrowedHost{h}, raw, err
}

// InUse reports whether a host has a gate that is not closed.
func InUse(h host.Host) bool { return slices.Contains(h.Mux().Protocols(), wire.HelloProtocol) }
