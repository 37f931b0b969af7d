package policy

import (
	"strconv"
	"testing"
)

func TestOnlyTheLatestRemovalsAreRemembered(t *testing.T) {
	var s Settings
	for i := range maxRemovals + 1 {
		s.RememberRemoval(Removal{ID: strconv.Itoa(i)})
	}
	if len(s.Removed) != maxRemovals || s.Removed[0].ID != "1" {
		t.Errorf("%d are remembered, from %q on", len(s.Removed), s.Removed[0].ID)
	}
}
