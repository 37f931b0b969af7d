package coding

import (
	"bytes"
	"crypto/sha256"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// pull is one round of coded recovery. alter, if set, sees each piece on its way.
func pull(b, partner *Body, name peer.ID, random *rand.Rand, alter func(*wire.Piece)) (culprits []peer.ID) {
	for _, s := range b.Shortages() {
		for _, p := range partner.Answer(s, true, random) {
			if alter != nil {
				alter(p)
			}
			_, blamed := b.Add(p, name)
			culprits = append(culprits, blamed...)
		}
	}
	return culprits
}

func corrupt(p *wire.Piece) {
	p.Symbols = bytes.Clone(p.Symbols)
	p.Symbols[len(p.Symbols)/2]++
}

func TestPartnersThatEachLackPiecesSufficeTogether(t *testing.T) {
	ciphertext := noise(40 * PieceSize)
	for name, key := range keys {
		whole := Encode(ciphertext, Seed{}, 0, key)
		for seed := range 5 {
			random := seeded(seed)
			b := someOf(whole, func(*wire.Piece) bool { return random.IntN(3) == 0 })
			for third := range uint32(3) {
				partner := someOf(whole, func(p *wire.Piece) bool { return p.Index%3 == third })
				// A second round makes up for a combination that happened to be dependent.
				for range 2 {
					culprits := pull(b, partner, "partner", random, func(p *wire.Piece) {
						if recoded := len(p.Coefficients) > 0; recoded != (key == nil) {
							t.Fatalf("%s: recoded is %t", name, recoded)
						}
					})
					if culprits != nil {
						t.Fatalf("%s, seed %d: an honest partner was blamed", name, seed)
					}
				}
			}
			wantCiphertext(t, b, key, ciphertext)
		}
	}
}

// Partners cannot know what the others send. Signed pieces then overlap, and
// recoded ones do not.
func TestRecodedAnswersOfSeveralPartnersAddUp(t *testing.T) {
	whole := Encode(noise(groupSize*PieceSize), Seed{}, 0, nil)
	for _, recode := range []bool{true, false} {
		b, random := someOf(whole, func(p *wire.Piece) bool { return p.Index >= 16 }), seeded(1)
		quarter := b.Shortages()[0]
		quarter.Pieces /= 4
		for range 4 {
			for _, p := range whole.Answer(quarter, recode, random) {
				b.Add(p, "partner")
			}
		}
		if b.Complete() != recode {
			t.Errorf("recode %t: still short of %v", recode, b.Shortages())
		}
	}
}

func TestAWrongRecodedPieceIsNeverHandedOnAndItsSenderIsFound(t *testing.T) {
	ciphertext := noise(8 * PieceSize)
	whole := Encode(ciphertext, Seed{}, 0.25, nil)
	for seed := range 30 {
		random := seeded(seed)
		b := someOf(whole, func(p *wire.Piece) bool { return p.Index%2 == 0 && random.IntN(2) == 0 })
		one := b.Shortages()[0]
		one.Pieces = 1
		p := whole.Answer(one, true, random)[0]
		if seed%2 == 0 {
			corrupt(p)
		} else {
			p.Coefficients[1]++
		}
		_, culprits := b.Add(p, "liar")
		for round := 0; !b.Complete(); round++ {
			if round == 4 {
				t.Fatalf("seed %d: still short of %v", seed, b.Shortages())
			}
			culprits = append(culprits, pull(b, whole, "honest", random, nil)...)
			for i := range b.Pieces() {
				if p := b.Piece(i); p != nil && !bytes.Equal(p.Symbols, whole.Piece(i).Symbols) {
					t.Fatalf("seed %d: piece %d is wrong, and on offer", seed, i)
				}
			}
		}
		wantCiphertext(t, b, nil, ciphertext)
		if !slices.Equal(culprits, []peer.ID{"liar"}) {
			t.Errorf("seed %d: culprits %q", seed, culprits)
		}
	}
}

func TestAWrongPieceIsBlamedAtOnce(t *testing.T) {
	for mode, key := range keys {
		whole := Encode(noise(3*PieceSize), Seed{}, 0.5, key)
		for name, alter := range map[string]func(*wire.Piece){
			"symbols":      corrupt,
			"short":        func(p *wire.Piece) { p.Symbols = p.Symbols[1:] },
			"index":        func(p *wire.Piece) { p.Index++ },
			"huge index":   func(p *wire.Piece) { p.Index = math.MaxUint32 },
			"generation":   func(p *wire.Piece) { p.Generation = 1 },
			"coefficients": func(p *wire.Piece) { p.Coefficients = []byte{1, 2} },
		} {
			for _, b := range []*Body{NewBody(whole.Manifest()), whole} {
				p := whole.Piece(0)
				alter(p)
				if useful, culprits := b.Add(p, "liar"); useful || !slices.Equal(culprits, []peer.ID{"liar"}) {
					t.Errorf("%s, %s: useful %t, culprits %q", mode, name, useful, culprits)
				}
			}
		}
	}
}

func TestWhatASenderCanMakeABodyHoldOrSendIsBounded(t *testing.T) {
	const k = 4
	whole, random := Encode(noise(k*PieceSize), Seed{}, 1, nil), seeded(1)
	b, kept := NewBody(whole.Manifest()), 0
	for i := range 200 {
		p := whole.Piece(0)
		// The first hundred leave the rank short, so that nothing is decoded.
		p.Coefficients = []byte{byte(random.Uint32()), byte(random.Uint32()), byte(random.Uint32()), byte(i / 100)}
		if useful, _ := b.Add(p, "liar"); useful {
			kept++
		}
	}
	if kept != k || b.Complete() || b.Broken() {
		t.Errorf("kept %d pieces of junk; complete %t, broken %t", kept, b.Complete(), b.Broken())
	}
	for _, recode := range []bool{true, false} {
		all := &wire.Shortage{Pieces: math.MaxUint32}
		if n := len(b.Answer(all, recode, random)); n != 0 {
			t.Errorf("%d pieces were made of junk", n)
		}
		if n := len(whole.Answer(all, recode, random)); n != k {
			t.Errorf("%d pieces answer a generation of %d", n, k)
		}
		if whole.Answer(&wire.Shortage{Generation: 1, Pieces: 1}, recode, random) != nil {
			t.Error("supplied a generation past the last")
		}
	}
}

// Otherwise readers could get different events under one signature, or an honest
// partner take the blame.
func TestPiecesThatDoNotFitTogetherFailForEveryone(t *testing.T) {
	for name, key := range keys {
		honest := Encode(noise(3*PieceSize), Seed{}, 0.5, key)
		wrong := honest.Piece(3)
		corrupt(wrong)
		m, err := ParseManifest(altered(t, honest.Manifest(), func(w *wire.Manifest) {
			hash := sha256.Sum256(wrong.Symbols)
			copy(w.Hashes[3*len(hash):], hash[:])
		}))
		if err != nil {
			t.Fatal(err)
		}
		whole := &Body{manifest: m, groups: honest.groups}
		whole.groups[0].hold(3, wrong.Symbols)
		for lost := range uint32(4) {
			b := someOf(whole, func(p *wire.Piece) bool { return p.Index != lost })
			if _, err := b.Decode(key); err == nil || b.Broken() != (key == nil) || b.Shortages() != nil {
				t.Errorf("%s without piece %d: error %v, broken %t, short of %v", name, lost, err, b.Broken(), b.Shortages())
			}
		}
		b, partner := someOf(whole, func(p *wire.Piece) bool { return p.Index < 2 }), someOf(whole, func(p *wire.Piece) bool { return p.Index == 3 })
		for range 2 {
			if culprits := pull(b, partner, "honest", seeded(1), nil); culprits != nil {
				t.Errorf("%s: %q took the publisher's blame", name, culprits)
			}
		}
		if b.Broken() != (key == nil) {
			t.Errorf("%s: broken is %t after recovery", name, b.Broken())
		}
	}
}

func TestACompleteBodyIsSafeToShare(t *testing.T) {
	ciphertext := noise(3 * PieceSize)
	for name, key := range keys {
		whole := Encode(ciphertext, Seed{}, 0.5, key)
		b := someOf(whole, func(p *wire.Piece) bool { return p.Index > 0 })
		var group sync.WaitGroup
		group.Go(func() {
			if useful, _ := b.Add(whole.Piece(0), "parent"); useful {
				t.Errorf("%s: a complete Body changed", name)
			}
			b.Answer(&wire.Shortage{Pieces: 3}, true, seeded(1))
		})
		wantCiphertext(t, b, key, ciphertext)
		group.Wait()
	}
}
