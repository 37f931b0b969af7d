package httpapi

import (
	"strconv"
	"testing"
)

func TestTokensCannotKeepTheOwnerOut(t *testing.T) {
	c := newClients()
	admitted := func(token string) (count int) {
		for count <= maxClients && c.enter(token) == nil {
			count++
		}
		return count
	}
	for i, want := range []int{1024, 1024, 1024, 0} {
		if got := admitted(strconv.Itoa(i)); got != want {
			t.Errorf("token %d got %d requests in, want %d", i, got, want)
		}
	}
	if got := admitted(""); got != 1024 {
		t.Errorf("the owner got %d requests in", got)
	}
	if c.leave("0"); admitted("3") != 1 {
		t.Error("a request that has ended makes no room")
	}
}
