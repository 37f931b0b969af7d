package admission

import (
	"errors"
	"strings"
	"testing"
	"time"

	ma "github.com/multiformats/go-multiaddr"
)

func TestOneIPv6SubnetIsOneOrigin(t *testing.T) {
	origin := func(addr string) string { return originOf(ma.StringCast(addr + "/tcp/1")).String() }
	if v6, v4 := origin("/ip6/2001:db8::7"), origin("/ip4/192.0.2.7"); v6 != "2001:db8::/64" || v4 != "192.0.2.7/32" {
		t.Errorf("got %s and %s", v6, v4)
	}
}

func TestRequestsAdmittedTogetherCannotAllGoIntoDebt(t *testing.T) {
	limit, now := newLimiter[string](MemberRate, MemberBurst), time.Now()
	err := errors.Join(limit.admit("alice", now), limit.admit("alice", now), limit.charge("alice", MemberBurst, now))
	if err != nil {
		t.Fatal(err)
	}
	if err := limit.charge("alice", 1, now); err == nil || !strings.Contains(err.Error(), "too many") {
		t.Errorf("a second charge got %v", err)
	}
}
