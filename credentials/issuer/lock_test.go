package issuer_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	circl "github.com/cloudflare/circl/ecc/bls12381"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials/cost"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

type locked struct{ lock, secret []byte }

func (s scope) lock(event string) (l locked) {
	l.lock, l.secret = must(lock.NewLocker(s.space, s.writer())).Lock(s.carried(event))
	return l
}

func (s scope) clause(wanted string) *wire.ClauseKey { return s.reader("alice", wanted).Clauses[0] }

// opens tries every choice of the clause's credentials.
func (s scope) opens(clause *wire.ClauseKey, l locked) bool {
	key := must(lock.NewKey(s.space, clause))
	var try func(chosen []int) bool
	try = func(chosen []int) bool {
		if len(chosen) == len(clause.Terms) {
			return bytes.Equal(must(key.Open(l.lock, chosen)), l.secret)
		}
		for i := range clause.Terms[len(chosen)].Credentials {
			if try(append(chosen, i)) {
				return true
			}
		}
		return false
	}
	return try(nil)
}

func TestKeysOpenExactlyWhatTheyMatch(t *testing.T) {
	s := quakes()
	events := map[string]locked{}
	for _, event := range []string{
		`{}`, `{"mag": 2}`, `{"mag": 1.999, "net": "ak"}`, `{"mag": 9, "net": "ak", "site": "abc"}`,
		`{"mag": 2, "net": "akk", "site": "ba"}`, `{"net": "ci", "site": "a"}`,
	} {
		events[event] = s.lock(event)
	}
	for _, wanted := range []string{
		``, `mag >= 2`, `mag < 2`, `net in ("ak", "ci")`, `mag >= 2 and net = "ak"`,
		`site starts_with "a"`, `site ends_with "a"`, `site starts_with "ab"`, `site = "a"`,
	} {
		clause := s.clause(wanted)
		for event, l := range events {
			want := must(filter.Parse(s.space.Type, wanted)).Matches(must(s.space.Type.ReadEvent([]byte(event))))
			if s.opens(clause, l) != want {
				t.Errorf("the key for %q opening %s should be %t", wanted, event, want)
			}
		}
	}
}

func TestRouteAttributesAreNotInLocks(t *testing.T) {
	s := quakes()
	if !s.opens(s.clause(`depth = 1 and net = "ak"`), s.lock(`{"depth": 3, "net": "ak"}`)) {
		t.Error("a route attribute kept a key out")
	}
	cell := func(event string) string {
		return lock.Cell(s.space, must(s.space.Type.ReadEvent([]byte(event))))
	}
	if cell(`{"mag": 1, "depth": 0}`) != cell(`{"mag": 1.5, "depth": 3}`) || cell(`{"mag": 1}`) == cell(`{"mag": 2}`) || cell(`{}`) == cell(`{"net": ""}`) || cell(`{}`) == cell(`{"mag": -9}`) {
		t.Error("Cell does not follow the access attributes alone")
	}
}

func TestTypeWithoutAttributes(t *testing.T) {
	s := newScope(1, source, "notes")
	if !s.opens(s.clause(""), s.lock(`{}`)) {
		t.Error("the key does not open")
	}
}

func TestAKeyNeedsAllItsTerms(t *testing.T) {
	s := quakes()
	clause := s.clause(`mag >= 3 and net = "ak"`)
	clause.Terms = clause.Terms[:1]
	if s.opens(clause, s.lock(`{"mag": 5, "net": "ci"}`)) {
		t.Error("a key opened more once a term was left out")
	}
}

func TestPooledKeysOpenNothingNew(t *testing.T) {
	s := quakes()
	pool := []*wire.ClauseKey{
		s.reader("alice", `mag >= 3 and net = "ak"`).Clauses[0],
		s.reader("bob", `mag < 3 and net = "ci"`).Clauses[0],
	}
	// Between them they hold both of its credentials.
	between, alices := s.lock(`{"mag": 5, "net": "ci"}`), s.lock(`{"mag": 5, "net": "ak"}`)
	for mix := range 16 {
		from := func(part int) *wire.ClauseKey { return pool[mix>>part&1] }
		pooled := &wire.ClauseKey{D: from(0).D, Base: from(1).Base, Terms: []*wire.TermKey{from(2).Terms[0], from(3).Terms[1]}}
		if s.opens(pooled, between) {
			t.Errorf("mix %04b opens what neither member may read", mix)
		}
		if s.opens(pooled, alices) != (mix == 0) {
			t.Errorf("mix %04b: only a whole key should work", mix)
		}
	}
}

// Each member can also pair each part with its own D, and multiply the results.
// That would succeed if two keys split the master secret alike.
func TestPooledPairingsOpenNothingNew(t *testing.T) {
	s := quakes()
	alice, bob := s.clause(`mag >= 3 and net = "ak"`), s.clause(`mag < 3 and net = "ci"`)
	const epochAt, magAt, netAt = 0, 1, 4
	combine := func(l locked, netKey *wire.ClauseKey) []byte {
		product := pairInCircl(t, l.lock, epochAt, alice.Base, alice.D)
		product.Mul(product, pairInCircl(t, l.lock, magAt, alice.Terms[0].Credentials[0], alice.D))
		product.Mul(product, pairInCircl(t, l.lock, netAt, netKey.Terms[1].Credentials[0], netKey.D))
		return must(product.MarshalBinary())
	}
	if l := s.lock(`{"mag": 5, "net": "ak"}`); !bytes.Equal(combine(l, alice), l.secret) {
		t.Fatal("circl does not open what gnark locked")
	}
	if l := s.lock(`{"mag": 5, "net": "ci"}`); bytes.Equal(combine(l, bob), l.secret) {
		t.Error("two members' shares add up to the secret")
	}
}

// pairInCircl returns e(K1,U) · e(K2,V) / e(C,D) for one position of a lock.
func pairInCircl(t *testing.T, l []byte, position int, part *wire.CredentialKey, d []byte) *circl.Gt {
	var k1, k2, c circl.G1
	var u, v, dPoint circl.G2
	if err := errors.Join(
		k1.SetBytes(part.K1), k2.SetBytes(part.K2), c.SetBytes(l[2*curve.G2Size+position*curve.G1Size:][:curve.G1Size]),
		u.SetBytes(l[:curve.G2Size]), v.SetBytes(l[curve.G2Size:2*curve.G2Size]), dPoint.SetBytes(d),
	); err != nil {
		t.Fatal(err)
	}
	return circl.ProdPairFrac([]*circl.G1{&k1, &k2, &c}, []*circl.G2{&u, &v, &dPoint}, []int{1, 1, -1})
}

func TestKeysOpenNothingElsewhere(t *testing.T) {
	s := quakes()
	l := s.lock(`{"mag": 5}`)
	for name, other := range elsewhere() {
		if s.opens(other.clause(""), l) || s.opens(other.clause("mag >= 3"), l) {
			t.Errorf("a key of %s opens the lock", name)
		}
	}
}

func TestLocksLookAlike(t *testing.T) {
	s := quakes()
	seen := map[string]bool{}
	for _, event := range []string{`{}`, `{}`, `{"mag": 2, "site": "a"}`, `{"mag": 2, "net": "ak", "site": "abc"}`} {
		l := s.lock(event).lock
		if len(l) != lock.Size(s.space) {
			t.Fatalf("the lock of %s has %d bytes, not %d", event, len(l), lock.Size(s.space))
		}
		for point := range slices.Chunk(l[2*curve.G2Size:], curve.G1Size) {
			if _, err := curve.ParseG1(point); err != nil || seen[string(point)] {
				t.Errorf("the lock of %s has a point that stands out: %v", event, err)
			}
			seen[string(point)] = true
		}
	}
}

func TestMalformedLocksAndKeys(t *testing.T) {
	s := quakes()
	clause, good := s.clause("mag >= 3"), s.lock(`{"mag": 5}`).lock
	open := func(l []byte, chosen ...int) error {
		_, err := must(lock.NewKey(s.space, clause)).Open(l, chosen)
		return err
	}
	with := func(offset int, b []byte) []byte { return slices.Concat(good[:offset], b, good[offset+len(b):]) }
	newKey := func(spoil func(*wire.ClauseKey)) error {
		spoilt := proto.CloneOf(clause)
		spoil(spoilt)
		_, err := lock.NewKey(s.space, spoilt)
		return err
	}
	_, noWriterKeys := lock.NewLocker(s.space, nil)
	for name, err := range map[string]error{
		"short lock":     open(good[1:], 0),
		"U is identity":  open(with(0, curve.AppendG2(nil, curve.G2{})), 0),
		"C is no point":  open(with(2*curve.G2Size, bytes.Repeat([]byte{0xff}, curve.G1Size)), 0),
		"no choice":      open(good),
		"bad choice":     open(good, 1),
		"no D":           newKey(func(k *wire.ClauseKey) { k.D = nil }),
		"no base":        newKey(func(k *wire.ClauseKey) { k.Base = nil }),
		"bad dimension":  newKey(func(k *wire.ClauseKey) { k.Terms[0].Dimension = 99 }),
		"path too deep":  newKey(func(k *wire.ClauseKey) { k.Terms[0].Credentials[0].Path = []byte("0000") }),
		"no writer keys": noWriterKeys,
	} {
		if !errors.Is(err, drops.Malformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// wide returns a type with n attributes of 256 cells, an event and its key.
func wide(n int) (s scope, event string, key *lock.Key) {
	source := "[types.t.attributes]\n"
	var fields, conditions []string
	for i := range n {
		source += fmt.Sprintf("a%d = { type = 'integer', min = 0, max = 255 }\n", i)
		fields, conditions = append(fields, fmt.Sprintf(`"a%d": 7`, i)), append(conditions, fmt.Sprintf("a%d < 16", i))
	}
	s = newScope(1, source, "t")
	return s, "{" + strings.Join(fields, ",") + "}", must(lock.NewKey(s.space, s.clause(strings.Join(conditions, " and "))))
}

func TestOpeningIsOneProductOfThreePairings(t *testing.T) {
	for _, n := range []int{1, 16} {
		s, event, key := wide(n)
		l := s.lock(event)
		before := cost.Total()
		secret := must(key.Open(l.lock, make([]int, n)))
		after := cost.Total()
		if !bytes.Equal(secret, l.secret) || after.Products-before.Products != 1 || after.Pairings-before.Pairings != 3 {
			t.Errorf("%d attributes: work went from %+v to %+v", n, before, after)
		}
	}
}

func BenchmarkLock(b *testing.B) {
	s, event, _ := wide(3)
	locker, carried := must(lock.NewLocker(s.space, s.writer())), s.carried(event)
	for b.Loop() {
		locker.Lock(carried)
	}
}

func BenchmarkOpen(b *testing.B) {
	for _, n := range []int{1, 3, 16} {
		b.Run(fmt.Sprintf("attributes=%d", n), func(b *testing.B) {
			s, event, key := wide(n)
			l, chosen := s.lock(event), make([]int, n)
			before := cost.Total()
			for b.Loop() {
				must(key.Open(l.lock, chosen))
			}
			b.ReportMetric(float64(cost.Total().Pairings-before.Pairings)/float64(b.N), "pairings/op")
		})
	}
}
