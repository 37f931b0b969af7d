// Package join encrypts a connection request so that only a seat whose credential
// contains the sender's can open it. It does no I/O.
//
// The holder of a credential has its join key. For that credential and each
// that contains it, it also has a voucher: a function of the join key and its
// own peer id. A request has a slot encrypted under each voucher, so a member can
// neither ask under a credential that it lacks nor ask in another's name.
package join

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A Secret is what an offer proves to know: that its maker opened the request.
type Secret [16]byte

// A Class is equal for equal credentials of one tree and epoch, and does not
// say what they are. The zero Class means that the sender did not tell.
type Class [16]byte

const (
	keySize      = sha256.Size
	idSize       = 16
	nonceSize    = 12
	proofSize    = 16
	voucherLabel = "voucher"
	slotSize     = len(Secret{}) + len(Class{}) + 16 // and GCM's tag
)

// Key derives the join key of the credential with an identity.
func Key(epochSecret, identity []byte) []byte { return prf(epochSecret, "key", identity) }

// Voucher derives what a member encrypts under to reach the holders of a join key.
func Voucher(joinKey []byte, member peer.ID) []byte {
	return prf(joinKey, voucherLabel, []byte(member))
}

// Prove shows knowledge of a request's secret, for one offerer and link alone.
func Prove(s Secret, offerer peer.ID, link uint64) []byte {
	return prf(s[:], "proof", []byte(offerer), binary.BigEndian.AppendUint64(nil, link))[:proofSize]
}

func prf(key []byte, label string, parts ...[]byte) []byte {
	return keyedPRF(hmac.New(sha256.New, key), label, parts...)
}

func keyedPRF(mac hash.Hash, label string, parts ...[]byte) []byte {
	mac.Reset()
	mac.Write(wire.Join("hedgerow/1/join", label))
	mac.Write(wire.Join(parts...))
	return mac.Sum(nil)
}

// Keys are one seat's for one epoch.
// They are not safe for concurrent use.
type Keys struct {
	joinKey  []byte
	vouchers [][]byte
	class    Class
	slots    int
	// mac is keyed with joinKey. A seat may try thousands of requests in a row.
	mac hash.Hash
}

// NewKeys checks the keys of a seat in a dimension that has so many levels.
func NewKeys(seat *wire.SeatKey, levels int) (*Keys, error) {
	k := &Keys{joinKey: seat.GetJoinKey(), vouchers: seat.GetVouchers(), slots: levels + 1}
	wrongSize := func(key []byte) bool { return len(key) != keySize }
	switch {
	case len(k.vouchers) == 0 || len(k.vouchers) > k.slots:
		return nil, fmt.Errorf("%w: a seat has %d vouchers, not from 1 to %d", drops.Malformed, len(k.vouchers), k.slots)
	case slices.ContainsFunc(k.vouchers, wrongSize) || k.CanOpen() && wrongSize(k.joinKey):
		return nil, fmt.Errorf("%w: a voucher or join key does not have %d bytes", drops.Malformed, keySize)
	}
	digest := sha256.Sum256(wire.Join([]byte("hedgerow/1/join class"), seat.GetToken()))
	k.class = Class(digest[:])
	return k, nil
}

// CanOpen reports whether the seat has a join key, and so may take children.
func (k *Keys) CanOpen() bool { return len(k.joinKey) > 0 }

// Finest reports whether the seat is at its dimension's last level, and so can
// contain nothing but its equals.
func (k *Keys) Finest() bool { return len(k.vouchers) == k.slots }

// Class returns the class of the seat's own credential.
func (k *Keys) Class() Class { return k.class }

// Encrypt fills in req.Id and req.Slots. Afterwards only req.Contact may change.
// It panics if random fails, which crypto/rand's Reader never does.
func (k *Keys) Encrypt(req *wire.Request, showClass bool, random io.Reader) Secret {
	req.Id = draw(random, idSize)
	secret := Secret(draw(random, len(Secret{})))
	var class Class
	if showClass {
		class = k.class
	}
	plain, fields := slices.Concat(secret[:], class[:]), authenticated(req)
	slots := make([][]byte, 0, k.slots)
	for _, voucher := range k.vouchers {
		slots = append(slots, newAEAD(voucher).Seal(nil, req.Id[:nonceSize], plain, fields))
	}
	for len(slots) < k.slots {
		slots = append(slots, draw(random, slotSize))
	}
	// The slots look random, so sorting shuffles them.
	slices.SortFunc(slots, bytes.Compare)
	req.Slots = slices.Concat(slots...)
	return secret
}

// Open succeeds if this seat's credential contains the sender's, in the same
// tree and epoch, and the request is as its sender encrypted it.
func (k *Keys) Open(req *wire.Request) (Secret, Class, bool) {
	if !k.CanOpen() || len(req.GetId()) != idSize || len(req.GetSlots()) != k.slots*slotSize {
		return Secret{}, Class{}, false
	}
	if k.mac == nil {
		k.mac = hmac.New(sha256.New, k.joinKey)
	}
	aead, fields := newAEAD(keyedPRF(k.mac, voucherLabel, req.GetPeer())), authenticated(req)
	buffer := make([]byte, 0, slotSize)
	for slot := range slices.Chunk(req.GetSlots(), slotSize) {
		if plain, err := aead.Open(buffer, req.GetId()[:nonceSize], slot, fields); err == nil {
			return Secret(plain), Class(plain[len(Secret{}):]), true
		}
	}
	return Secret{}, Class{}, false
}

// authenticated encodes a request's fields by hand, because protobuf does not
// promise two peers the same bytes.
func authenticated(req *wire.Request) []byte {
	b := wire.Join(req.GetId(), []byte(req.GetType()), req.GetPeer())
	b = binary.BigEndian.AppendUint32(b, req.GetDimension())
	b = binary.BigEndian.AppendUint64(b, req.GetEpoch().GetSlot())
	b = binary.BigEndian.AppendUint32(b, req.GetEpoch().GetGeneration())
	b = binary.BigEndian.AppendUint64(b, req.GetSeat())
	for _, flag := range []bool{req.GetLeaf(), req.GetApart(), req.GetPrivate()} {
		b = strconv.AppendBool(b, flag)
	}
	return b
}

func newAEAD(voucher []byte) cipher.AEAD {
	block, err := aes.NewCipher(voucher)
	if err != nil {
		panic(fmt.Sprintf("join: %v", err)) // NewKeys checked the size
	}
	aead, err := cipher.NewGCM(block)
	if err != nil {
		panic(fmt.Sprintf("join: %v", err))
	}
	return aead
}

func draw(random io.Reader, size int) []byte {
	b := make([]byte, size)
	if _, err := io.ReadFull(random, b); err != nil {
		panic(fmt.Sprintf("join: read randomness: %v", err))
	}
	return b
}
