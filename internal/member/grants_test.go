package member

import (
	"slices"
	"testing"
	"time"
)

func TestOnlyTheLatestGrantTimesAreKept(t *testing.T) {
	var all, kept grantTimes
	for second := range int64(maxGrantTimes + 3) {
		at := time.Unix(second, 0)
		all = append(all, at)
		kept = kept.with(time.Time{}).with(at).with(at).with(all[0])
	}
	if !slices.Equal(kept, all[3:]) {
		t.Errorf("got %v, want %v", kept, all[3:])
	}
}
