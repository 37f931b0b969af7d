package issuer_test

import (
	"bytes"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/tag"
)

func (s scope) token(wanted string) []byte { return s.reader("alice", wanted).Seats[0].Token }

// tags returns those of all dimensions, so that a token gets every chance.
func (s scope) tags(r *tag.Randomness, feed []byte, event string, seq uint64) (tags []byte) {
	maker := must(tag.NewMaker(s.writer().GetX(), r))
	for _, lineage := range s.carried(event) {
		for _, c := range lineage {
			one := make([]byte, tag.Size)
			tag.Fill(one, []*tag.Secret{maker.Shared(s.space.TokenIdentity(c, s.epoch)).In(feed)}, seq)
			tags = append(tags, one...)
		}
	}
	return tags
}

func TestTokensMatchTheirOwnTags(t *testing.T) {
	s := quakes()
	r := tag.NewRandomness()
	tags := s.tags(r, someFeed, `{"mag": 5, "depth": 2, "site": "ab"}`, 1)
	for wanted, want := range map[string]bool{
		`mag >= 3`: true, `mag >= 5`: true, `depth = 2`: true, `site starts_with "a"`: true, `site = "ab"`: true,
		`mag < 3`: false, `depth = 3`: false, `site ends_with "a"`: false, `site = "a"`: false, `net = "ab"`: false,
	} {
		if must(tag.Derive(s.token(wanted), r.R)).In(someFeed).Matches(1, tags) != want {
			t.Errorf("the token for %s matching should be %t", wanted, want)
		}
	}
	for name, other := range elsewhere() {
		if must(tag.Derive(other.token("mag >= 3"), r.R)).In(someFeed).Matches(1, tags) {
			t.Errorf("a token of %s matches", name)
		}
	}
}

func TestTagsDoNotLinkEqualEvents(t *testing.T) {
	s := quakes()
	const event = `{"net": "ak"}`
	r := tag.NewRandomness()
	first := s.tags(r, someFeed, event, 1)
	if bytes.Equal(first, s.tags(r, someFeed, event, 2)) || bytes.Equal(first, s.tags(r, []byte("another feed"), event, 1)) ||
		bytes.Equal(first, s.tags(tag.NewRandomness(), someFeed, event, 1)) {
		t.Error("a tag repeats")
	}
}

func TestMatchesDoesNotAllocate(t *testing.T) {
	s := quakes()
	secret := must(tag.Derive(s.token("mag < 3"), tag.NewRandomness().R)).In(someFeed)
	tags := make([]byte, 8*tag.Size)
	tag.Fill(tags, []*tag.Secret{secret}, 1)
	if n := testing.AllocsPerRun(100, func() { secret.Matches(1, tags) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
