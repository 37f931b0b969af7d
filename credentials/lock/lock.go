// Package lock encrypts a secret to several reader identities at once, without showing which they are.
//
// It is Boneh and Franklin's identity-based encryption, with one random value for all of a feed's locks, and with hints as
// in the anonymous broadcast encryption of Libert, Paterson and Quaglia (PKC 2012). For an epoch's secret a, the reading
// key of an identity is K = H(id)^a, and publishers hold A = g2^a. A feed shows R = g2^r. Both sides then reach one
// secret for each identity, e(H(id), A^r) = e(K, R). A lock for a fresh k is
//
//	a number n, a commitment to k, and for each identity a hint and k xor a mask
//
// The hint and the mask are pseudorandom functions of n under secrets of that identity, so a new lock costs no curve
// work. Package issuer makes the keys.
package lock

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sort"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// Sizes of a lock's parts, in bytes.
const (
	numberSize = 8
	headSize   = numberSize + sha256.Size
	secretSize = 32
	halfHint   = len(tag.Hint{}) / 2
	entrySize  = len(tag.Hint{}) + secretSize
	// MaxSize is that of the largest lock.
	MaxSize = headSize + credentials.MaxLockEntries*entrySize
)

// fewPatterns is the longest list whose locks all have one size.
const fewPatterns = 16

// commonEntries is the size of lock up to which New works on the stack. A buffer stays there only if its size is a constant.
const commonEntries = 64

// ErrCommitment means that an entry gave a secret other than the one that the lock commits to.
var ErrCommitment = errors.New("the lock commits to another secret")

// A Hinter gives the hints by which the holder of an identity finds its entry in each lock. That is the identity's
// *Secret or, in the grant tree, the *tag.Secret of its token.
type Hinter interface{ Hint(number uint64) tag.Hint }

// A Recipient is one identity of a feed's locks.
type Recipient struct {
	Hinter
	Secret *Secret
}

// Entries returns how many a lock has that is for so many identities, under a list of so many patterns. The padding
// hides how many patterns an event matches: wholly if there are few, and otherwise within a factor of two.
func Entries(identities, patterns int) int {
	if patterns <= fewPatterns {
		return patterns
	}
	return max(fewPatterns, 1<<bits.Len(uint(identities-1)))
}

// Size returns the length in bytes of a lock with so many entries.
func Size(entries int) int { return headSize + entries*entrySize }

// New returns a lock of so many entries, and the fresh secret in it. The caller must never use a number twice in a feed,
// since the masks would then be the same.
func New(feed []byte, number uint64, recipients []Recipient, entries int) (lock, secret []byte) {
	// The buffer ends with the random bytes, which are the entries that pad the lock and then the secret.
	size := entries*entrySize + secretSize
	unsorted := slices.Grow(make([]byte, 0, commonEntries*entrySize+secretSize), size)[:size]
	_, _ = rand.Read(unsorted[len(recipients)*entrySize:]) // It never fails.
	secret = bytes.Clone(unsorted[entries*entrySize:])
	for i, r := range recipients {
		entry, hint, mask := unsorted[i*entrySize:], r.Hint(number), r.Secret.mask(number)
		subtle.XORBytes(entry[copy(entry, hint[:]):], secret, mask[:])
	}
	commitment := commit(feed, number, secret)
	lock = append(binary.BigEndian.AppendUint64(make([]byte, 0, Size(entries)), number), commitment[:]...)
	// The hints look random, so sorting hides which pattern each entry is for.
	return appendSorted(lock, unsorted[:entries*entrySize]), secret
}

func appendSorted(lock, entries []byte) []byte {
	starts := make([]int, 0, commonEntries)
	for start := 0; start < len(entries); start += entrySize {
		starts = append(starts, start)
	}
	slices.SortFunc(starts, func(i, j int) int { return compareHints(entries[i:], entries[j:]) })
	for _, start := range starts {
		lock = append(lock, entries[start:start+entrySize]...)
	}
	return lock
}

// compareHints orders the hints with which two slices start. It is bytes.Compare, at a fraction of the cost.
func compareHints(a, b []byte) int {
	if order := cmp.Compare(binary.BigEndian.Uint64(a), binary.BigEndian.Uint64(b)); order != 0 {
		return order
	}
	return cmp.Compare(binary.BigEndian.Uint64(a[halfHint:]), binary.BigEndian.Uint64(b[halfHint:]))
}

func commit(feed []byte, number uint64, secret []byte) [sha256.Size]byte {
	var n [numberSize]byte
	binary.BigEndian.PutUint64(n[:], number)
	return sha256.Sum256(wire.AppendJoined(make([]byte, 0, 128), []byte("hedgerow/2/lock commitment"), feed, n[:], secret))
}

// A Lock is one that Parse has checked. The zero Lock holds no hint.
type Lock struct {
	encoded []byte
	number  uint64
	// starts has a bit for the first byte of each hint. A parent looks for each child's hint in each lock, and this turns
	// most of them away without a search.
	starts [4]uint64
}

// Parse checks all that can be checked without a key. The result shares b's memory. Errors wrap drops.Malformed.
func Parse(b []byte) (Lock, error) {
	l := Lock{encoded: b}
	entries := l.entries()
	if entries < 1 || len(b) != Size(entries) || len(b) > MaxSize || (entries > fewPatterns && bits.OnesCount(uint(entries)) != 1) {
		return Lock{}, errSize
	}
	l.number = binary.BigEndian.Uint64(b)
	for i := range entries {
		if i > 0 && compareHints(l.entry(i-1), l.entry(i)) >= 0 {
			return Lock{}, errOrder
		}
		start := l.entry(i)[0]
		l.starts[start/64] |= 1 << (start % 64)
	}
	return l, nil
}

var (
	errSize  = fmt.Errorf("%w: a lock has a size that no list gives", drops.Malformed)
	errOrder = fmt.Errorf("%w: a lock's hints are repeated or out of order", drops.Malformed)
)

func (l *Lock) entries() int       { return (len(l.encoded) - headSize) / entrySize }
func (l *Lock) entry(i int) []byte { return l.encoded[Size(i):Size(i+1)] }

// Find returns the entry of an identity, if the lock has one.
func (l *Lock) Find(h Hinter) (entry int, found bool) {
	if l.encoded == nil {
		return 0, false
	}
	hint := h.Hint(l.number)
	if l.starts[hint[0]/64]&(1<<(hint[0]%64)) == 0 {
		return 0, false
	}
	return sort.Find(l.entries(), func(i int) int { return compareHints(hint[:], l.entry(i)) })
}

// Open returns the secret in an entry. It checks the commitment, so all who open a lock get the same secret.
func (l *Lock) Open(feed []byte, entry int, s *Secret) (secret []byte, err error) {
	mask := s.mask(l.number)
	secret = make([]byte, secretSize)
	subtle.XORBytes(secret, l.entry(entry)[len(tag.Hint{}):], mask[:])
	commitment := commit(feed, l.number, secret)
	if subtle.ConstantTimeCompare(commitment[:], l.encoded[numberSize:headSize]) != 1 {
		return nil, ErrCommitment
	}
	return secret, nil
}
