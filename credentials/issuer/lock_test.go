package issuer_test

import (
	"bytes"
	"errors"
	"runtime/debug"
	"slices"
	"testing"

	circl "github.com/cloudflare/circl/ecc/bls12381"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

var someFeed = []byte("a feed's id")

// A locked is a lock, with the R of its feed and the secret in it.
type locked struct{ r, lock, secret []byte }

func (s scope) lockTo(readers ...credentials.Credential) (l locked) {
	r := tag.NewRandomness()
	maker := must(lock.NewMaker(s.writer().GetA(), r))
	var recipients []lock.Recipient
	for _, reader := range readers {
		secret := maker.Shared(s.space.ReaderIdentity(reader, s.epoch)).In(someFeed)
		recipients = append(recipients, lock.Recipient{Hinter: secret, Secret: secret})
	}
	l.r = r.R
	l.lock, l.secret = lock.New(someFeed, 1, recipients, lock.Entries(len(readers), len(readers)+2))
	return l
}

func (s scope) readingKey(reader credentials.Credential) []byte {
	plan := credentials.Plan{Readers: []credentials.Credential{reader}}
	return s.issuer.Reader(s.space, s.epoch, "alice", plan).GetReadingKeys()[0].GetKey()
}

// opens tries a point on every entry, whatever its hint.
func (l locked) opens(point, feed []byte) bool {
	secret, parsed := must(lock.Derive(point, l.r)).In(feed), must(lock.Parse(l.lock))
	for entry := 0; lock.Size(entry) < len(l.lock); entry++ {
		if got, _ := parsed.Open(feed, entry, secret); bytes.Equal(got, l.secret) {
			return true
		}
	}
	return false
}

// identities has some of each kind. The last two have the paths of others, so only their kind tells them apart.
var identities = []credentials.Credential{
	{},
	{Dimension: 0, Path: "1"},
	{Dimension: 0, Path: "10"},
	{Dimension: 3, Path: "a"},
	{Dimension: 4, Path: "a"},
	{Dimension: credentials.GrantTree, Path: "1"},
}

func TestAReadingKeyOpensTheLocksOfItsOwnIdentityAlone(t *testing.T) {
	s := quakes()
	for _, lockedTo := range identities {
		l := s.lockTo(lockedTo)
		for _, held := range identities {
			if got := l.opens(s.readingKey(held), someFeed); got != (held == lockedTo) {
				t.Errorf("the key of %v opening a lock for %v is %t", held, lockedTo, got)
			}
		}
		if l.opens(s.readingKey(lockedTo), []byte("another feed")) {
			t.Errorf("a lock for %v opens in another feed", lockedTo)
		}
	}
}

func TestEveryRecipientFindsItsEntryAndTheSameSecret(t *testing.T) {
	s := quakes()
	l := s.lockTo(identities[1:]...)
	parsed := must(lock.Parse(l.lock))
	for i, held := range identities {
		secret := must(lock.Derive(s.readingKey(held), l.r)).In(someFeed)
		entry, found := parsed.Find(secret)
		if found != (i > 0) || found && !bytes.Equal(must(parsed.Open(someFeed, entry, secret)), l.secret) {
			t.Errorf("%v: found is %t, or the secret is another", held, found)
		}
	}
}

// A pairing is linear, so a sum of keys is the natural thing for those who pool them to try.
func TestPooledKeysAndTokensOpenNothingNew(t *testing.T) {
	s := quakes()
	target := credentials.Credential{Dimension: 0, Path: "1"}
	l := s.lockTo(target)
	// The first two are the halves of the target, and the token is the target's own.
	pool := [][]byte{
		s.readingKey(credentials.Credential{Dimension: 0, Path: "10"}),
		s.readingKey(credentials.Credential{Dimension: 0, Path: "11"}),
		s.readingKey(credentials.Credential{Dimension: credentials.GrantTree, Path: "1"}),
		s.issuer.Seat(s.space, s.epoch, "alice", target).GetToken(),
		s.readingKey(target),
	}
	for subset := 1; subset < 1<<len(pool); subset++ {
		var sum, point circl.G1
		sum.SetIdentity()
		for i, encoded := range pool {
			if subset>>i&1 == 1 {
				sum.Add(&sum, must(&point, point.SetBytes(encoded)))
			}
		}
		if got, want := l.opens(sum.BytesCompressed(), someFeed), subset == 1<<(len(pool)-1); got != want {
			t.Errorf("the sum of the points %05b opening the lock is %t", subset, got)
		}
	}
}

func TestKeysOpenNothingElsewhere(t *testing.T) {
	l := quakes().lockTo(identities...)
	for name, other := range elsewhere() {
		for _, held := range identities {
			if l.opens(other.readingKey(held), someFeed) {
				t.Errorf("the key for %v of %s opens the lock", held, name)
			}
		}
	}
}

func TestTypeWithoutAttributes(t *testing.T) {
	s := newScope(1, source, "notes")
	if !s.lockTo(credentials.Credential{}).opens(s.reader("alice", "").GetReadingKeys()[0].GetKey(), someFeed) {
		t.Error("the key does not open")
	}
}

// infinity returns the compressed identity of the group whose points have a size.
func infinity(size int) []byte { return slices.Concat([]byte{0xc0}, make([]byte, size-1)) }

func TestMalformedReadingAndWriterKeys(t *testing.T) {
	r, key := tag.NewRandomness(), quakes().readingKey(credentials.Credential{})
	refusal := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"no key":                refusal(lock.Derive(nil, r.R)),
		"key is identity":       refusal(lock.Derive(infinity(circl.G1SizeCompressed), r.R)),
		"key is no point":       refusal(lock.Derive(bytes.Repeat([]byte{0xff}, circl.G1SizeCompressed), r.R)),
		"R is identity":         refusal(lock.Derive(key, infinity(circl.G2SizeCompressed))),
		"no A":                  refusal(lock.NewMaker(nil, r)),
		"A is identity":         refusal(lock.NewMaker(infinity(circl.G2SizeCompressed), r)),
		"token is identity":     refusal(tag.Derive(infinity(circl.G1SizeCompressed), r.R)),
		"R of tags is identity": refusal(tag.Derive(key, infinity(circl.G2SizeCompressed))),
		"X is identity":         refusal(tag.NewMaker(infinity(circl.G2SizeCompressed), r)),
	} {
		if !errors.Is(err, drops.Malformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// Under grants by value nearly every event has a new lock, so the garbage of making one sets the rate.
func TestMakingACommonLockAllocatesOnlyTheLockAndItsSecret(t *testing.T) {
	build, _ := debug.ReadBuildInfo()
	if slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("a build with the race detector moves the scratch buffer to the heap")
	}
	secret := lock.Shared{}.In(someFeed)
	recipients := []lock.Recipient{{Hinter: secret, Secret: secret}}
	for _, entries := range []int{1, 5, 64} {
		if n := testing.AllocsPerRun(100, func() { lock.New(someFeed, 1, recipients, entries) }); n > 2 {
			t.Errorf("a lock of %d entries takes %v allocations, want 2", entries, n)
		}
	}
}
