package cert

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A succession is in every bulletin and greeting, so it is bounded.
const (
	MaxRecoveryKeys = 8
	MaxRekeys       = 64
)

// A thief of an authority's key can claim any generation. If it could claim those of the next authority, a member might
// take the thief's keys for that one's. So members accept generations only up to generationSlack beyond the count of
// seconds that ClockGeneration gives, and a rekey leaps a year beyond that count.
const (
	generationSlack = 1 << 20
	rekeyLeap       = 1 << 25
)

// generationZero is when the first authority's count of one generation a second began.
var generationZero = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// ErrOtherRecoveryKey refuses a succession whose recovery keys are not those that have been pinned.
var ErrOtherRecoveryKey = fmt.Errorf("%w: it names another recovery key than the one that is pinned", drops.Forged)

// A Rekey puts an authority's key in force, from a generation on.
type Rekey struct {
	Authority  ed25519.PublicKey
	Generation uint32
	// At is zero for the first authority.
	At time.Time
}

// ClockGeneration returns a generation that the authority has not reached by rotating, since no network rotates once
// a second.
func (r Rekey) ClockGeneration(now time.Time) uint32 {
	return uint32(min(int64(r.Generation)+int64(max(0, now.Sub(cmp.Or(r.At, generationZero))/time.Second)), math.MaxUint32))
}

// A Succession is the verified history of a network's recovery keys and authorities. The first authority vouches for
// the first recovery key, each recovery key for the next, and the last for every later authority. It is immutable.
type Succession struct {
	network  credentials.Network
	recovery []*wire.RecoveryKey
	// authorities begin with the first, at generation 0.
	authorities []Rekey
	voucher     *wire.Signed
	signed      *wire.Succession
}

// ReadSuccession verifies the succession of the network that its first authority's key names. That of a network
// without a recovery key is nil. Errors wrap a drops.Reason or wire.ErrMalformed.
func ReadSuccession(first []byte, signed *wire.Succession) (*Succession, error) {
	if len(first) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("%w: the authority's key has %d bytes, not %d", drops.Malformed, len(first), ed25519.PublicKeySize)
	}
	s := &Succession{network: sha256.Sum256(first), authorities: []Rekey{{Authority: slices.Clone(first)}}}
	if len(signed.GetRecoveryKeys()) == 0 {
		return s, nil
	}
	if err := s.readRecoveryKeys(signed.GetRecoveryKeys()); err != nil {
		return nil, fmt.Errorf("recovery key: %w", err)
	}
	if err := s.readRekeys(signed.GetRekeys()); err != nil {
		return nil, fmt.Errorf("rekeys: %w", err)
	}
	// The copy leaves out unknown protobuf fields, which nobody has signed.
	s.signed = &wire.Succession{Rekeys: bare(signed.GetRekeys())}
	for _, key := range signed.GetRecoveryKeys() {
		s.signed.RecoveryKeys = append(s.signed.RecoveryKeys, bare(key))
	}
	return s, nil
}

func bare(signed *wire.Signed) *wire.Signed {
	return &wire.Signed{Body: signed.GetBody(), Signature: signed.GetSignature()}
}

func (s *Succession) readRecoveryKeys(chain []*wire.Signed) error {
	if len(chain) > MaxRecoveryKeys {
		return fmt.Errorf("%w: there are %d, and the limit is %d", drops.OverLimit, len(chain), MaxRecoveryKeys)
	}
	voucher := s.First()
	for _, signed := range chain {
		key := new(wire.RecoveryKey)
		if err := verifyInto(voucher, s.network, RecoveryKeyDomain, signed, key); err != nil {
			return err
		}
		if voucher = key.GetSigningKey(); len(voucher) != ed25519.PublicKeySize {
			return fmt.Errorf("%w: it has %d bytes", drops.Malformed, len(voucher))
		}
		s.recovery = append(s.recovery, key)
	}
	return nil
}

func (s *Succession) readRekeys(signed *wire.Signed) error {
	var list wire.Rekeys
	if err := verifyInto(s.RecoveryKey().GetSigningKey(), s.network, RekeysDomain, signed, &list); err != nil {
		return err
	}
	if len(list.GetRekeys()) > MaxRekeys {
		return fmt.Errorf("%w: there are %d, and the limit is %d", drops.OverLimit, len(list.GetRekeys()), MaxRekeys)
	}
	for _, r := range list.GetRekeys() {
		if len(r.GetAuthority()) != ed25519.PublicKeySize || r.GetGeneration() <= s.InForce().Generation {
			return fmt.Errorf("%w: one has no key, or they are out of order", drops.Malformed)
		}
		s.authorities = append(s.authorities, rekeyFrom(r))
	}
	s.voucher = list.GetInForce()
	return nil
}

func rekeyFrom(r *wire.Rekey) Rekey {
	return Rekey{r.GetAuthority(), r.GetGeneration(), time.UnixMilli(r.GetAt()).UTC()}
}

// Voucher returns the recovery key's word for the authority in force, which puts it in its statements and
// advertisements. It is nil for the first authority.
func (s *Succession) Voucher() *wire.Signed { return s.voucher }

// Wire returns what ReadSuccession takes. The caller must not change it.
func (s *Succession) Wire() *wire.Succession { return s.signed }

// storedSuccession is how a key server keeps one among its settings.
type storedSuccession struct {
	First  []byte           `json:"first_authority"`
	Signed *wire.Succession `json:"signed,omitempty"`
}

// MarshalJSON implements [json.Marshaler].
func (s *Succession) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedSuccession{s.First(), s.signed})
}

// UnmarshalJSON implements [json.Unmarshaler], and verifies what it reads.
func (s *Succession) UnmarshalJSON(data []byte) error {
	var stored storedSuccession
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	read, err := ReadSuccession(stored.First, stored.Signed)
	if err == nil {
		*s = *read
	}
	return err
}

// Network returns the network's id, which no rekey changes.
func (s *Succession) Network() credentials.Network { return s.network }

// First returns the key of the first authority, which names the network.
func (s *Succession) First() ed25519.PublicKey { return s.authorities[0].Authority }

// Authorities returns them all, oldest first. The caller must not change the slice.
func (s *Succession) Authorities() []Rekey { return s.authorities }

// InForce returns the latest authority.
func (s *Succession) InForce() Rekey { return s.authorities[len(s.authorities)-1] }

// At returns the authority that a generation belongs to.
func (s *Succession) At(generation uint32) (authority Rekey) {
	for _, r := range s.authorities {
		if r.Generation <= generation {
			authority = r
		}
	}
	return authority
}

// Skipped reports whether a rekey has leapt over a generation. Only an authority that has been lost can have used it.
func (s *Succession) Skipped(generation uint32) bool {
	return slices.ContainsFunc(s.authorities, func(r Rekey) bool { return generation < r.Generation && r.Generation-generation < rekeyLeap })
}

// RecoveryKey returns the public half of the one in force, or nil if there is none.
func (s *Succession) RecoveryKey() *wire.RecoveryKey {
	if len(s.recovery) == 0 {
		return nil
	}
	return s.recovery[len(s.recovery)-1]
}

// RecoveryKeys returns them all, oldest first. The caller must not change the slice.
func (s *Succession) RecoveryKeys() []*wire.RecoveryKey { return s.recovery }

// Allows reports whether the authority in force may have reached a generation by now. Without a recovery key it can
// have no successor, and so has them all.
func (s *Succession) Allows(generation uint32, now time.Time) bool {
	return len(s.recovery) == 0 || int64(generation) <= int64(s.InForce().ClockGeneration(now))+generationSlack
}

// Supersedes reports whether s should take the place of one that is pinned. That is never so if it goes back to an
// earlier authority or recovery key. It returns ErrOtherRecoveryKey if neither's recovery keys continue the other's.
func (s *Succession) Supersedes(pinned *Succession) (bool, error) {
	common := min(len(s.recovery), len(pinned.recovery))
	if !bytes.Equal(s.recoveryDigest(common), pinned.recoveryDigest(common)) {
		return false, ErrOtherRecoveryKey
	}
	moreKeys, ours, theirs := len(s.recovery)-len(pinned.recovery), s.InForce(), pinned.InForce()
	if ours.Generation == theirs.Generation {
		return moreKeys > 0 && ours.Authority.Equal(theirs.Authority), nil
	}
	return moreKeys >= 0 && ours.Generation > theirs.Generation, nil
}

// recoveryDigest names the first few recovery keys.
func (s *Succession) recoveryDigest(count int) []byte {
	parts := [][]byte{[]byte("hedgerow/2/pin")}
	for _, key := range s.recovery[:count] {
		parts = append(parts, key.GetSigningKey())
	}
	sum := sha256.Sum256(wire.Join(parts...))
	return sum[:]
}

// Pin returns what a token holds, so that its user trusts only this succession and those that follow from it. It is
// nil if there is no recovery key.
func (s *Succession) Pin() *wire.Pin {
	if len(s.recovery) == 0 {
		return nil
	}
	return &wire.Pin{RecoveryKeys: s.recoveryDigest(len(s.recovery)), Generation: s.InForce().Generation}
}

// Meets reports whether s is the succession that a pin was taken from, or a later one. Every succession meets nil.
func (s *Succession) Meets(pin *wire.Pin) bool {
	if pin == nil {
		return true
	}
	for count := range len(s.recovery) {
		if bytes.Equal(s.recoveryDigest(count+1), pin.GetRecoveryKeys()) {
			return s.InForce().Generation >= pin.GetGeneration()
		}
	}
	return false
}

// WithRecoveryKey returns the succession with a further recovery key, whose private half is holder's. voucher has the
// recovery key in force or, if there is none, the first authority's key.
func (s *Succession) WithRecoveryKey(key *wire.RecoveryKey, voucher, holder *Signer) (*Succession, error) {
	if len(s.recovery) >= MaxRecoveryKeys {
		return nil, fmt.Errorf("the network has had %d recovery keys, which is the limit; keep the last", MaxRecoveryKeys)
	}
	chain := append(slices.Clone(s.signed.GetRecoveryKeys()), voucher.Sign(RecoveryKeyDomain, wire.Marshal(key)))
	return s.sign(chain, s.authorities[1:], holder)
}

var errRekeyLimit = errors.New("the network has been rekeyed as often as it can be; create a new one")

// WithAuthority returns the succession with a further authority, which begins far beyond the generation in force.
// holder has the recovery key.
func (s *Succession) WithAuthority(key ed25519.PublicKey, inForce uint32, now time.Time, holder *Signer) (*Succession, error) {
	generation := int64(max(inForce, s.InForce().ClockGeneration(now))) + rekeyLeap
	if len(s.authorities) > MaxRekeys || generation > math.MaxUint32-rekeyLeap {
		return nil, errRekeyLimit
	}
	rekeys := append(slices.Clone(s.authorities[1:]), Rekey{Authority: key, Generation: uint32(generation), At: now})
	return s.sign(s.signed.GetRecoveryKeys(), rekeys, holder)
}

func (s *Succession) sign(chain []*wire.Signed, rekeys []Rekey, holder *Signer) (*Succession, error) {
	var list wire.Rekeys
	for _, r := range rekeys {
		list.Rekeys = append(list.Rekeys, &wire.Rekey{Authority: r.Authority, Generation: r.Generation, At: r.At.UnixMilli()})
	}
	if len(rekeys) > 0 {
		list.InForce = holder.Sign(RekeyDomain, wire.Marshal(list.GetRekeys()[len(rekeys)-1]))
	}
	return ReadSuccession(s.First(), &wire.Succession{RecoveryKeys: chain, Rekeys: holder.Sign(RekeysDomain, wire.Marshal(&list))})
}
