package client

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	tokenPrefix    = "hedgerow1"
	checksumBytes  = 4
	maxTokenLength = 8 << 10
)

// Letters and digits alone survive shells, URLs and a double click.
var tokenEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// An Invite lets one device join a network.
type Invite struct {
	// Addrs are the key server's. Each ends in its peer id.
	Addrs   []ma.Multiaddr
	Network credentials.Network
	Secret  []byte
	// Pin is nil in a network without a recovery key.
	Pin *wire.Pin
}

// Token returns the invite as one word, which includes the secret.
func (i Invite) Token() string {
	m := &wire.Invite{Network: i.Network[:], Secret: i.Secret, Pin: i.Pin}
	for _, addr := range i.Addrs {
		transport, id := peer.SplitAddr(addr)
		m.Addrs = append(m.Addrs, transport.Bytes())
		m.Peer = []byte(id)
	}
	body := wire.Marshal(m)
	return tokenPrefix + tokenEncoding.EncodeToString(append(body, checksum(body)...))
}

// ParseInvite reads a token, ignoring any white space that mail has added.
// Errors wrap ErrInvalid and never quote the token.
func ParseInvite(token string) (Invite, error) {
	text, ok := strings.CutPrefix(strings.Join(strings.Fields(token), ""), tokenPrefix)
	if !ok {
		return Invite{}, errorf(ErrInvalid,
			"the invite does not start with %q; pass the line that `hedgerow keyserver invite` printed", tokenPrefix)
	}
	invite, ok := decodeInvite(text)
	if !ok || len(invite.Secret) == 0 {
		return Invite{}, errorf(ErrInvalid, "the invite is cut short or mistyped; copy the whole line again")
	}
	return invite, nil
}

func decodeInvite(text string) (Invite, bool) {
	if len(text) > maxTokenLength {
		return Invite{}, false
	}
	raw, err := tokenEncoding.DecodeString(text)
	if err != nil || len(raw) < checksumBytes {
		return Invite{}, false
	}
	body, sum := raw[:len(raw)-checksumBytes], raw[len(raw)-checksumBytes:]
	var m wire.Invite
	if !bytes.Equal(sum, checksum(body)) || wire.Unmarshal(body, &m) != nil {
		return Invite{}, false
	}

	invite := Invite{Secret: m.GetSecret(), Pin: m.GetPin()}
	id, err := peer.IDFromBytes(m.GetPeer())
	if err != nil || len(m.GetNetwork()) != len(invite.Network) {
		return Invite{}, false
	}
	invite.Network = credentials.Network(m.GetNetwork())
	server := &peer.AddrInfo{ID: id}
	for _, encoded := range m.GetAddrs() {
		addr, err := ma.NewMultiaddrBytes(encoded)
		if err != nil {
			return Invite{}, false
		}
		server.Addrs = append(server.Addrs, addr)
	}
	invite.Addrs, err = peer.AddrInfoToP2pAddrs(server)
	return invite, err == nil && len(server.Addrs) > 0
}

func checksum(body []byte) []byte {
	sum := sha256.Sum256(body)
	return sum[:checksumBytes]
}
