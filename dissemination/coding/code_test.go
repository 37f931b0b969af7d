package coding

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

var keys = map[string][]byte{"plain": nil, "p-coding": []byte("the key of one event")}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 1)) }

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// someOf returns a Body with the signed pieces that keep accepts.
func someOf(whole *Body, keep func(*wire.Piece) bool) *Body {
	b := NewBody(whole.Manifest())
	for i := range whole.Pieces() {
		if p := whole.Piece(i); p != nil && keep(p) {
			b.Add(p, "parent")
		}
	}
	return b
}

func wantCiphertext(t testing.TB, b *Body, key, want []byte) {
	t.Helper()
	if got, err := b.Decode(key); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("decoded %d bytes that are not the %d sent; error %v", len(got), len(want), err)
	}
}

func TestAnyKSignedPiecesSuffice(t *testing.T) {
	sizes := []int{1, PieceSize, PieceSize + 1, 5*PieceSize - 7, groupSize * PieceSize, groupSize*PieceSize + 1, 70*PieceSize + 11}
	for name, key := range keys {
		for seed, size := range sizes {
			t.Run(fmt.Sprint(name, "/", size), func(t *testing.T) {
				random, ciphertext := seeded(seed), noise(size)
				whole := Encode(ciphertext, Seed{byte(seed)}, 0.1+random.Float64(), key)
				b, given := NewBody(whole.Manifest()), map[uint32]int{}
				for _, i := range random.Perm(whole.Pieces()) {
					p := whole.Piece(i)
					given[p.Generation]++
					if given[p.Generation] > b.groups[p.Generation].sources {
						continue
					}
					if b.Complete() {
						t.Fatal("complete with a piece to come")
					}
					if useful, culprits := b.Add(p, "parent"); !useful || culprits != nil {
						t.Fatalf("piece %d: useful %t, culprits %v", i, useful, culprits)
					}
				}
				wantCiphertext(t, b, key, ciphertext)
				for i := range whole.Pieces() {
					if key == nil && !bytes.Equal(b.Piece(i).GetSymbols(), whole.Piece(i).GetSymbols()) {
						t.Fatalf("piece %d was not derived", i)
					}
				}
				restored, err := Restore(b.Manifest(), b.Chunks())
				if err != nil {
					t.Fatal(err)
				}
				wantCiphertext(t, restored, key, ciphertext)
			})
		}
	}
}

// A matrix of random bytes would fail this about once in 255 times.
func TestAnyKRowsOfTheMatrixAreIndependent(t *testing.T) {
	for seed := range 1500 {
		random := seeded(seed)
		k := 1 + random.IntN(12)
		matrix, b := drawMatrix([]byte("seed"), seed, k, maxSigned), newBasis(k)
		for _, i := range random.Perm(maxSigned)[:k] {
			if !b.accept(matrix[i]) {
				t.Fatalf("seed %d: row %d depends on the others", seed, i)
			}
		}
	}
}

func TestRedundantPieces(t *testing.T) {
	for _, c := range []struct {
		k          int
		redundancy float64
		want       int
	}{
		{32, 0, 0}, {32, 0.04, 1}, {24, 0.04, 0}, {1, 0.1, 1}, {32, 0.25, 8}, {32, 1, 32},
		{5, 100, 59}, {32, -1, 0}, {32, math.NaN(), 0}, {32, math.Inf(1), 32},
	} {
		if got := redundantPieces(c.k, c.redundancy); got != c.want {
			t.Errorf("%d pieces at %g get %d more, want %d", c.k, c.redundancy, got, c.want)
		}
	}
}

// Every member draws the same coefficients and permutations, and a stored event
// outlives the program that coded it.
func TestTheCodeDoesNotChange(t *testing.T) {
	for name, want := range map[string]string{"plain": "aec938b4517f92a1", "p-coding": "2381881506913d64"} {
		m := Encode(noise(40*PieceSize), Seed{1}, 0.1, keys[name]).Manifest()
		if got := fmt.Sprintf("%x", m.ID[:8]); got != want {
			t.Errorf("%s: manifest %s, want %s", name, got, want)
		}
	}
}

func TestPermutedPiecesTakeTheKey(t *testing.T) {
	ciphertext := noise(3 * PieceSize)
	b := Encode(ciphertext, Seed{}, 0.5, keys["p-coding"])
	if bytes.Contains(b.Piece(0).GetSymbols(), ciphertext[:4]) {
		t.Error("the symbols are in their order")
	}
	if _, err := b.Decode([]byte("another key")); err == nil {
		t.Error("another key decodes")
	}
}

func TestKeyPerturbing(t *testing.T) {
	// Each d gives another order of the m positions, and the rest stay.
	const n, m, s = 9, 4, 3
	key, seen := permutation{4, 8, 0, 6, 2, 5, 1, 3, 7}, map[string]bool{}
	for d := range uint64(24) {
		next := key.perturb(m, s, d)
		seen[fmt.Sprint(next)] = true
		for i, position := range key {
			if (position < s || position >= s+m) && next[i] != position {
				t.Fatalf("d = %d moved position %d", d, position)
			}
		}
		if !slices.Equal(slices.Sorted(slices.Values(next)), identity(n)) {
			t.Fatalf("d = %d gives %v, which is no permutation", d, next)
		}
	}
	if len(seen) != 24 {
		t.Errorf("%d orders of 4 positions, want 24", len(seen))
	}

	first := permutation(nil).next(keys["p-coding"], 0, 100)
	if slices.Equal(first, first.next(keys["p-coding"], 1, 100)) {
		t.Error("two generations share a permutation")
	}
}

func altered(t testing.TB, m *Manifest, alter func(*wire.Manifest)) []byte {
	var w wire.Manifest
	if err := wire.Unmarshal(m.Encoded, &w); err != nil {
		t.Fatal(err)
	}
	alter(&w)
	return wire.Marshal(&w)
}

func TestManifestsOutOfBoundsAreRefused(t *testing.T) {
	m := Encode(noise(2*PieceSize), Seed{}, 0.5, nil).Manifest()
	for name, test := range map[string]struct {
		alter func(*wire.Manifest)
		want  error
	}{
		"the largest": {func(w *wire.Manifest) {
			w.Size, w.Hashes = maxSize, make([]byte, 17*maxSigned*sha256.Size)
			w.Redundant = append(slices.Repeat([]uint32{32}, 16), 63)
		}, nil},
		"empty":             {func(w *wire.Manifest) { w.Size, w.Redundant, w.Hashes = 0, nil, nil }, drops.Malformed},
		"huge":              {func(w *wire.Manifest) { w.Size = math.MaxUint64 }, drops.Oversized},
		"huge redundancy":   {func(w *wire.Manifest) { w.Redundant[0] = math.MaxUint32 }, drops.Oversized},
		"a generation more": {func(w *wire.Manifest) { w.Redundant = append(w.Redundant, 0) }, drops.Malformed},
		"short hashes":      {func(w *wire.Manifest) { w.Hashes = w.Hashes[1:] }, drops.Malformed},
		"long hashes":       {func(w *wire.Manifest) { w.Hashes = append(w.Hashes, 0) }, drops.Malformed},
		"no seed":           {func(w *wire.Manifest) { w.Seed = nil }, drops.Malformed},
	} {
		if _, err := ParseManifest(altered(t, m, test.alter)); !errors.Is(err, test.want) {
			t.Errorf("%s: error = %v, want %v", name, err, test.want)
		}
	}
}

func TestDamagedChunksAreNotRestored(t *testing.T) {
	b := Encode(noise(3*PieceSize), Seed{}, 0.5, nil)
	for name, damage := range map[string]func([]byte) []byte{
		"flipped": func(c []byte) []byte { c[100]++; return c },
		"cut":     func(c []byte) []byte { return c[:1] },
	} {
		chunks := slices.Collect(b.Chunks())
		chunks[1] = damage(chunks[1])
		if _, err := Restore(b.Manifest(), slices.Values(chunks)); err == nil {
			t.Errorf("a %s chunk was restored", name)
		}
	}
	if _, err := Restore(b.Manifest(), slices.Values(slices.Collect(b.Chunks())[1:])); err == nil {
		t.Error("restored without a chunk")
	}
}

func BenchmarkCoding(b *testing.B) {
	ciphertext := noise(16 << 20)
	run := func(name string, f func()) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(ciphertext)))
			for b.Loop() {
				f()
			}
		})
	}
	for _, name := range []string{"plain", "p-coding"} {
		key := keys[name]
		whole := Encode(ciphertext, Seed{}, 0.04, key)
		run(name+"/encode", func() { Encode(ciphertext, Seed{}, 0.04, key) })
		run(name+"/decode-one-lost", func() {
			wantCiphertext(b, someOf(whole, func(p *wire.Piece) bool { return p.Index > 0 }), key, ciphertext)
		})
	}
	whole, random := Encode(ciphertext, Seed{}, 0.04, nil), seeded(1)
	run("plain/recode-and-decode-all", func() {
		body := NewBody(whole.Manifest())
		for !body.Complete() {
			pull(body, whole, "partner", random, nil)
		}
	})
}
