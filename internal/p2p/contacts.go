package p2p

import (
	"bytes"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

const (
	maxContacts     = 8192 // the least recently used is forgotten
	maxContactBytes = 4 << 10
	// MaxContactAddrs bounds the addresses in a contact.
	MaxContactAddrs = 32
)

// privateMark, among a contact's addresses, says that the peer cannot be dialled.
var privateMark = ma.StringCast("/p2p-circuit")

// A contact is a libp2p peer record: a peer's addresses under its own
// signature, so that anyone can pass it on.
type contact struct {
	signed []byte
	seq    uint64
	// circuits lead through relays, and addrs to the peer itself.
	addrs, circuits []ma.Multiaddr
	private         bool
	met             bool // the peer has greeted us as a member
}

func newContact(signed []byte, seq uint64, addrs []ma.Multiaddr) contact {
	c := contact{signed: signed, seq: seq}
	for _, addr := range addrs[:min(len(addrs), MaxContactAddrs)] {
		switch {
		case addr.Equal(privateMark):
			c.private = true
		case IsCircuit(addr):
			c.circuits = append(c.circuits, addr)
		default:
			c.addrs = append(c.addrs, addr)
		}
	}
	return c
}

// A contactBook keeps the host's own contact and the latest of other peers.
type contactBook struct {
	host host.Host

	mu  sync.Mutex
	own contact
	// listed are the addresses in own: extra, and then the host's.
	listed, extra []ma.Multiaddr
	others        *simplelru.LRU[peer.ID, contact]
}

func newContactBook(h host.Host) *contactBook {
	others, _ := simplelru.NewLRU[peer.ID, contact](maxContacts, nil) // fails only for a size below 1
	b := &contactBook{host: h, others: others}
	b.signOwn()
	return b
}

// Contact returns this peer's signed peer record.
func (g *Gate) Contact() []byte { return g.contacts.self().signed }

func (b *contactBook) self() contact {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.own
}

// ContactOf returns the latest contact known for p, or nil.
func (g *Gate) ContactOf(p peer.ID) []byte {
	if p == g.host.ID() {
		return g.Contact()
	}
	return g.contacts.get(p).signed
}

// AddrsOf returns the addresses in p's latest contact, apart from circuits, and
// whether the contact says that p cannot be dialled.
func (g *Gate) AddrsOf(p peer.ID) (addrs []ma.Multiaddr, private bool) {
	c := g.contacts.get(p)
	return c.addrs, c.private
}

// SetReach makes this peer's contact say whether it cannot be dialled, and list more
// addresses beside the host's. It reports whether that differs from the last call.
func (g *Gate) SetReach(private bool, more []ma.Multiaddr) (changed bool) {
	more = slices.Clone(more)
	if private {
		more = append(more, privateMark)
	}
	return g.contacts.setExtra(more)
}

// Contacts returns the contacts of the members that this peer has met.
func (g *Gate) Contacts() map[peer.ID][]byte {
	g.contacts.mu.Lock()
	defer g.contacts.mu.Unlock()
	met := map[peer.ID][]byte{}
	for _, p := range g.contacts.others.Keys() {
		if c, _ := g.contacts.others.Peek(p); c.met {
			met[p] = c.signed
		}
	}
	return met
}

// Learn makes p ready to be dialled at the addresses in contact, or in a later
// one if that is known. A contact that p did not sign is counted and ignored.
func (g *Gate) Learn(p peer.ID, contact []byte) {
	g.drops.AddError(g.contacts.add(p, contact, false))
	g.host.Peerstore().AddAddrs(p, g.contacts.get(p).addrs, peerstore.RecentlyConnectedAddrTTL)
}

func (b *contactBook) get(p peer.ID) contact {
	b.mu.Lock()
	defer b.mu.Unlock()
	c, _ := b.others.Get(p)
	return c
}

// add stores a contact unless a later one is known. One that comes from the peer itself always
// counts as the later, whatever its sequence number, since the peer's clock may have been set
// back.
func (b *contactBook) add(p peer.ID, signed []byte, firstHand bool) error {
	if len(signed) == 0 {
		return nil
	}
	c := b.get(p)
	if !bytes.Equal(c.signed, signed) {
		var err error
		c, err = openContact(p, signed)
		if err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	old, known := b.others.Peek(p)
	if known && !firstHand && c.seq <= old.seq {
		return nil
	}
	c.met = firstHand || old.met
	b.others.Add(p, c)
	for _, addr := range old.addrs {
		if !ma.Contains(c.addrs, addr) {
			b.host.Peerstore().SetAddr(p, addr, 0)
		}
	}
	b.host.Peerstore().AddAddrs(p, c.addrs, peerstore.RecentlyConnectedAddrTTL)
	return nil
}

func openContact(p peer.ID, signed []byte) (contact, error) {
	if len(signed) > maxContactBytes {
		return contact{}, fmt.Errorf("%w: contact of %d bytes, limit %d", drops.Oversized, len(signed), maxContactBytes)
	}
	var r peer.PeerRecord
	envelope, err := record.ConsumeTypedEnvelope(signed, &r)
	if err != nil {
		return contact{}, fmt.Errorf("%w: contact of %s: %w", drops.Forged, p, err)
	}
	if r.PeerID != p || !p.MatchesPublicKey(envelope.PublicKey) {
		return contact{}, fmt.Errorf("%w: contact is not that of %s", drops.Forged, p)
	}
	return newContact(bytes.Clone(signed), r.Seq, r.Addrs), nil
}

// setExtra replaces what the contact lists beside the host's addresses, and
// reports whether that is a change.
func (b *contactBook) setExtra(extra []ma.Multiaddr) bool {
	slices.SortFunc(extra, ma.Multiaddr.Compare)
	b.mu.Lock()
	changed := !SameAddrs(b.extra, extra)
	b.extra = extra
	b.mu.Unlock()
	if changed {
		b.signOwn()
	}
	return changed
}

// signOwn makes a new contact if its addresses have changed.
func (b *contactBook) signOwn() {
	// Any circuit addresses that the host itself has belong to an application's relays. Those
	// limit a connection's time and bytes, and so are of no use for links.
	addrs := slices.DeleteFunc(b.host.Addrs(), IsCircuit)
	slices.SortFunc(addrs, ma.Multiaddr.Compare)

	b.mu.Lock()
	defer b.mu.Unlock()
	addrs = slices.Concat(b.extra, slices.DeleteFunc(addrs, func(addr ma.Multiaddr) bool { return ma.Contains(b.extra, addr) }))
	addrs = addrs[:min(len(addrs), MaxContactAddrs)]
	if b.own.signed != nil && SameAddrs(addrs, b.listed) {
		return
	}
	id := b.host.ID()
	unsigned := peer.PeerRecordFromAddrInfo(peer.AddrInfo{ID: id, Addrs: addrs})
	envelope, err := record.Seal(unsigned, b.host.Peerstore().PrivKey(id))
	if err != nil {
		return
	}
	if signed, err := envelope.Marshal(); err == nil {
		b.own, b.listed = newContact(signed, 0, addrs), addrs
	}
}
