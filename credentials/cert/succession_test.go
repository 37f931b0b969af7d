package cert_test

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

var rekeyTime = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// A lineage builds successions of one network. Each key is named by a byte, and the first authority's is 0.
type lineage struct{ *cert.Succession }

func keyNamed(name byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{name}, ed25519.SeedSize))
}

func publicNamed(name byte) ed25519.PublicKey { return keyNamed(name).Public().(ed25519.PublicKey) }

func newLineage() lineage { return lineage{must(cert.ReadSuccession(publicNamed(0), nil))} }

func (l lineage) signer(name byte) *cert.Signer { return cert.NewSigner(l.Network(), keyNamed(name)) }

func (l lineage) recovery(name, voucher byte) lineage {
	return lineage{must(l.WithRecoveryKey(&wire.RecoveryKey{SigningKey: publicNamed(name)}, l.signer(voucher), l.signer(name)))}
}

func (l lineage) rekey(name, holder byte) lineage {
	return lineage{must(l.WithAuthority(publicNamed(name), l.InForce().Generation, rekeyTime, l.signer(holder)))}
}

func TestOnlyThePinnedRecoveryKeyLeadsOn(t *testing.T) {
	protected := newLineage().recovery('r', 0)
	rekeyed := protected.rekey(1, 'r')
	replaced := rekeyed.recovery('s', 'r')
	for name, c := range map[string]struct {
		pinned, shown lineage
		follows       bool
		err           error
	}{
		"the first recovery key":        {newLineage(), protected, true, nil},
		"a rekey":                       {protected, rekeyed, true, nil},
		"a new recovery key":            {rekeyed, replaced, true, nil},
		"all of it at once":             {newLineage(), replaced.rekey(2, 's'), true, nil},
		"a thief's recovery key":        {protected, newLineage().recovery('t', 0).rekey(9, 't'), false, cert.ErrOtherRecoveryKey},
		"the state before the rekey":    {rekeyed, protected, false, nil},
		"a new key on an old authority": {rekeyed, protected.recovery('s', 'r'), false, nil},
		"a rekey by the replaced key":   {replaced, rekeyed.rekey(9, 'r'), false, nil},
		"a second replacement":          {replaced, rekeyed.recovery('t', 'r').rekey(9, 't'), false, cert.ErrOtherRecoveryKey},
		"a rival in the same second":    {rekeyed, protected.rekey(9, 'r').recovery('s', 'r'), false, nil},
	} {
		authority := c.pinned.Authority()
		err := authority.Follow(c.shown.Wire())
		if follows := authority.Succession() != c.pinned.Succession; follows != c.follows || !errors.Is(err, c.err) {
			t.Errorf("%s: followed %t, with %v", name, follows, err)
		}
		if meets := c.shown.Meets(c.pinned.Pin()); c.follows && !meets || c.err != nil && meets {
			t.Errorf("%s: meets the pin: %t", name, meets)
		}
	}
	if protected.Meets(rekeyed.Pin()) {
		t.Error("the old authority meets the pin of a new invite")
	}

	// A thief has the first authority's key, and none of the recovery keys.
	rekeys := wire.Marshal(&wire.Rekeys{Rekeys: []*wire.Rekey{{Authority: publicNamed(9), Generation: 1 << 31}}})
	forged := &wire.Succession{RecoveryKeys: protected.Wire().GetRecoveryKeys(), Rekeys: protected.signer(0).Sign(cert.RekeysDomain, rekeys)}
	if err := protected.Authority().Follow(forged); !errors.Is(err, drops.Forged) {
		t.Errorf("a rekey that the authority signed itself gave %v", err)
	}
}

func TestAReplacedAuthoritySpeaksOnlyForItsOwnFeeds(t *testing.T) {
	l := newLineage().recovery('r', 0).rekey(1, 'r')
	first, authority := l.InForce().Generation, l.Authority()
	subject := []byte(must(peer.IDFromPrivateKey(must(crypto.UnmarshalEd25519PrivateKey(keyNamed('m'))))))
	for _, c := range []struct {
		signer               byte
		generation           uint32
		inForce, advertising bool
	}{
		{0, 7, false, true}, {0, first - 1, false, true}, {0, first, false, false}, {0, math.MaxUint32, false, false},
		{1, first, true, true}, {1, 7, false, false},
	} {
		signer, epoch := l.signer(c.signer), &wire.Epoch{Generation: c.generation}
		_, statement := authority.Member(signer.Sign(cert.StatementDomain, wire.Marshal(&wire.Statement{Peer: subject, Epoch: epoch})), time.Time{})
		_, bulletin := authority.Bulletin(signer.Sign(cert.BulletinDomain, wire.Marshal(&wire.Bulletin{
			Revision: math.MaxUint64, Rotations: []*wire.Rotation{{Generation: c.generation}}, Succession: l.Wire(),
		})))
		_, advertisement := authority.Advertisement(
			signer.Sign(cert.AdvertisementDomain, wire.Marshal(&wire.Advertisement{Peer: subject, Epoch: epoch})), time.Time{})
		if (statement == nil) != c.inForce || (bulletin == nil) != c.inForce || (advertisement == nil) != c.advertising {
			t.Errorf("key %d in generation %d: %v; %v; %v", c.signer, c.generation, statement, bulletin, advertisement)
		}
	}
	if _, err := authority.Patterns(l.signer(0).Sign(cert.PatternsDomain, nil)); !errors.Is(err, drops.Forged) {
		t.Errorf("the old authority's list gave %v", err)
	}
}

// The backup from which the network went on did not have authority 1.
func TestALostAuthorityStillSpeaksForItsOwnFeeds(t *testing.T) {
	protected := newLineage().recovery('r', 0)
	lost := protected.rekey(1, 'r')
	l := lineage{must(protected.WithAuthority(publicNamed(2), 0, rekeyTime.Add(time.Hour), protected.signer('r')))}.recovery('s', 'r')
	first, subject := lost.InForce().Generation, []byte(must(peer.IDFromPrivateKey(must(crypto.UnmarshalEd25519PrivateKey(keyNamed('m'))))))
	unvouched := l.signer(0).Sign(cert.RekeyDomain, lost.Voucher().GetBody())
	for name, c := range map[string]struct {
		voucher    *wire.Signed
		generation uint32
		holds      bool
	}{
		"its first generation":       {lost.Voucher(), first, true},
		"a later one":                {lost.Voucher(), first + 9, true},
		"its predecessor's":          {lost.Voucher(), first - 1, false},
		"its successor's":            {lost.Voucher(), l.InForce().Generation, false},
		"no voucher":                 {nil, first, false},
		"a voucher by the first key": {unvouched, first, false},
	} {
		epoch := &wire.Epoch{Generation: c.generation}
		advertisement := wire.Marshal(&wire.Advertisement{Peer: subject, Epoch: epoch, Rekey: c.voucher})
		if _, err := l.Authority().Advertisement(l.signer(1).Sign(cert.AdvertisementDomain, advertisement), time.Time{}); (err == nil) != c.holds {
			t.Errorf("%s: an advertisement gave %v", name, err)
		}
		statement := wire.Marshal(&wire.Statement{Peer: subject, Epoch: epoch, Rekey: c.voucher})
		if _, err := l.Authority().Member(l.signer(1).Sign(cert.StatementDomain, statement), time.Time{}); err == nil {
			t.Errorf("%s: it can still admit a member", name)
		}
	}
}

func TestAnAuthorityCannotClaimItsSuccessorsGenerations(t *testing.T) {
	protected := newLineage().recovery('r', 0)
	next := protected.rekey(1, 'r').InForce().Generation
	aYearOn := rekeyTime.AddDate(1, 0, 0)
	if protected.Allows(next, aYearOn) || !protected.Allows(protected.InForce().ClockGeneration(aYearOn)+1000, aYearOn) {
		t.Error("a year after a rekey, the old authority may claim the new one's generations, or not those of a restore")
	}
}

func TestASuccessionIsBounded(t *testing.T) {
	l := newLineage().recovery(1, 0)
	for name := byte(1); name < cert.MaxRecoveryKeys; name++ {
		l = l.recovery(name+1, name)
	}
	for range cert.MaxRekeys {
		l = l.rekey('a', cert.MaxRecoveryKeys)
	}
	holder := l.signer(cert.MaxRecoveryKeys)
	_, keyErr := l.WithRecoveryKey(&wire.RecoveryKey{SigningKey: publicNamed('x')}, holder, l.signer('x'))
	_, rekeyErr := l.WithAuthority(publicNamed('x'), 0, rekeyTime, holder)
	if size := proto.Size(l.Wire()); keyErr == nil || rekeyErr == nil || size > 5<<10 {
		t.Errorf("past the limits: %v; %v; at them it has %d bytes", keyErr, rekeyErr, size)
	}
	long := &wire.Succession{RecoveryKeys: slices.Repeat(l.Wire().GetRecoveryKeys(), 2)}
	if _, err := cert.ReadSuccession(publicNamed(0), long); !errors.Is(err, drops.OverLimit) {
		t.Errorf("too many recovery keys gave %v", err)
	}
}

// A thief of the first authority's key signs anything, in any place of a succession. No member that has pinned a
// recovery key takes the thief for an authority or a recovery key, or goes back.
func FuzzSuccession(f *testing.F) {
	pinned := newLineage().recovery('r', 0).rekey(1, 'r')
	later := pinned.recovery('s', 'r').rekey(2, 's')
	for _, l := range []lineage{newLineage().recovery('r', 0), pinned, later, newLineage().recovery('t', 0).rekey(0, 't')} {
		for place := range uint8(4) {
			f.Add(wire.Marshal(l.Wire()), place, wire.Marshal(&wire.RecoveryKey{SigningKey: publicNamed(0)}))
			f.Add(wire.Marshal(l.Wire()), place, wire.Marshal(&wire.Rekeys{Rekeys: []*wire.Rekey{{Authority: publicNamed(0), Generation: 1 << 31}}}))
		}
	}
	f.Fuzz(func(t *testing.T, encoded []byte, place uint8, body []byte) {
		shown, thief := new(wire.Succession), pinned.signer(0)
		if wire.Unmarshal(encoded, shown) != nil {
			return
		}
		if keys := shown.GetRecoveryKeys(); int(place) <= len(keys) {
			shown.RecoveryKeys = append(keys[:place], thief.Sign(cert.RecoveryKeyDomain, body))
		}
		if place%2 == 0 {
			shown.Rekeys = thief.Sign(cert.RekeysDomain, body)
		}
		authority := pinned.Authority()
		_ = authority.Follow(shown)
		if got := authority.Succession().Wire(); !proto.Equal(got, pinned.Wire()) && !proto.Equal(got, later.Wire()) {
			t.Fatalf("the member has followed {%v}", got)
		}
	})
}
