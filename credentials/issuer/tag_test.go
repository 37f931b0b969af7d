package issuer_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/internal/curve"
	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

func (s scope) token(wanted string) []byte { return s.reader("alice", wanted).Seats[0].Token }

// tags returns those of all dimensions, so that a token gets every chance.
func (s scope) tags(maker *tag.Maker, event string, seq uint64) (tags []byte) {
	for _, lineage := range s.carried(event) {
		for _, c := range lineage {
			one := make([]byte, tag.Size)
			tag.Fill(one, []*tag.Secret{maker.Secret(c)}, seq)
			tags = append(tags, one...)
		}
	}
	return tags
}

func TestTokensMatchTheirOwnTags(t *testing.T) {
	s := quakes()
	maker := must(tag.NewMaker(s.space, s.writer()))
	tags := s.tags(maker, `{"mag": 5, "depth": 2, "site": "ab"}`, 1)
	for wanted, want := range map[string]bool{
		`mag >= 3`: true, `mag >= 5`: true, `depth = 2`: true, `site starts_with "a"`: true, `site = "ab"`: true,
		`mag < 3`: false, `depth = 3`: false, `site ends_with "a"`: false, `site = "a"`: false, `net = "ab"`: false,
	} {
		if must(tag.Derive(s.token(wanted), maker.R())).Matches(1, tags) != want {
			t.Errorf("the token for %s matching should be %t", wanted, want)
		}
	}
	for name, other := range elsewhere() {
		if must(tag.Derive(other.token("mag >= 3"), maker.R())).Matches(1, tags) {
			t.Errorf("a token of %s matches", name)
		}
	}
}

func TestTagsDoNotLinkEqualEvents(t *testing.T) {
	s := quakes()
	const event = `{"net": "ak"}`
	feed, another := must(tag.NewMaker(s.space, s.writer())), must(tag.NewMaker(s.space, s.writer()))
	first := s.tags(feed, event, 1)
	if bytes.Equal(first, s.tags(feed, event, 2)) || bytes.Equal(first, s.tags(another, event, 1)) {
		t.Error("a tag repeats")
	}
}

func TestDeriveRefusesTheIdentity(t *testing.T) {
	s := quakes()
	_, badToken := tag.Derive(curve.AppendG1(nil, curve.G1{}), must(tag.NewMaker(s.space, s.writer())).R())
	_, badR := tag.Derive(s.token("mag < 3"), curve.AppendG2(nil, curve.G2{}))
	if !errors.Is(badToken, drops.Malformed) || !errors.Is(badR, drops.Malformed) {
		t.Errorf("got %v and %v", badToken, badR)
	}
}

func TestMatchesDoesNotAllocate(t *testing.T) {
	s := quakes()
	secret := must(tag.Derive(s.token("mag < 3"), must(tag.NewMaker(s.space, s.writer())).R()))
	tags := make([]byte, 8*tag.Size)
	tag.Fill(tags, []*tag.Secret{secret}, 1)
	if n := testing.AllocsPerRun(100, func() { secret.Matches(1, tags) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
