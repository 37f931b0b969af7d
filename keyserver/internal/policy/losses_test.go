package policy

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
)

func lossOf(from, until int, outage bool) cert.HeadLoss {
	return cert.HeadLoss{From: time.Unix(int64(from), 0), Until: time.Unix(int64(until), 0), Outage: outage}
}

func TestMergingLossesNeverNarrowsOrSoftensOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var losses, added HeadLosses
	for range 300 {
		from := random.IntN(100_000)
		loss := lossOf(from, from+random.IntN(200), random.IntN(4) > 0)
		losses, added = losses.With(loss), append(added, loss)
		sorted := slices.IsSortedFunc(losses, func(a, b cert.HeadLoss) int { return a.From.Compare(b.From) })
		if len(losses) > maxHeadLosses || !sorted {
			t.Fatalf("the losses are %v", losses)
		}
		for _, old := range added {
			if !slices.ContainsFunc(losses, func(l cert.HeadLoss) bool {
				return !l.From.After(old.From) && !l.Until.Before(old.Until) && (old.Outage || !l.Outage)
			}) {
				t.Fatalf("nothing covers %v", old)
			}
		}
	}
}

func TestTheNearestLossesOfOneKindAreMerged(t *testing.T) {
	var losses HeadLosses
	for i := range maxHeadLosses - 1 {
		losses = losses.With(lossOf(100*i, 100*i+10, true))
	}
	losses = losses.With(lossOf(511, 512, false), lossOf(520, 530, true))
	if want := (HeadLosses{lossOf(500, 530, true), lossOf(511, 512, false)}); !slices.Equal(losses[5:7], want) {
		t.Errorf("got %v, want %v", losses[5:7], want)
	}
}
