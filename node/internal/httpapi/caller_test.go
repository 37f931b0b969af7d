package httpapi

import (
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func TestOnlyTheOwnerLearnsWhoHasStalled(t *testing.T) {
	stalled := []string{"bob", "carol"}
	if got := (caller{token: &report.Token{}}).visibleMembers(stalled); !slices.Equal(got, []string{"a member", "a member"}) {
		t.Errorf("a token got %q", got)
	}
	if got := (caller{}).visibleMembers(stalled); !slices.Equal(got, []string{"bob", "carol"}) {
		t.Errorf("the owner got %q", got)
	}
}
