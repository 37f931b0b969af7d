package policy

import (
	"strconv"
	"testing"
	"time"
)

func minute(n int) time.Time { return Beginning.Add(time.Duration(n) * time.Minute) }

func TestGrantsAreKeptUnlessCutSinceTheGenerationBegan(t *testing.T) {
	for name, test := range map[string]struct {
		who        string
		at         int
		generation uint32
		counting   []Grant
		kept       bool
	}{
		"another member's cut":     {"bob", 15, 0, nil, true},
		"before it joined":         {"alice", 1, 0, nil, true},
		"its own":                  {"alice", 10, 0, nil, false},
		"everybody's":              {"", 25, 1, nil, false},
		"which began a generation": {"alice", 10, 1, nil, true},
		"a grant over the past":    {"bob", 15, 0, []Grant{{ReadsFrom: Beginning}}, false},
	} {
		s := &Settings{GrantLocksFrom: 2}
		s.Rotate(minute(10))
		alice := &Member{Name: "alice", Joined: minute(2)}
		if s.GrantsKept(alice, test.generation, nil) {
			t.Errorf("%s: kept before the cuts are known", name)
		}
		s.Rotate(minute(20))
		s.Cuts.Add(test.who, minute(test.at))
		if got := s.GrantsKept(alice, test.generation, test.counting); got != test.kept {
			t.Errorf("%s: kept is %t", name, got)
		}
	}
}

func TestCutsPastTheLimitCountAsEverybodys(t *testing.T) {
	var c Cuts
	for n := 1; n <= maxCutMembers+3; n++ {
		c.Add(strconv.Itoa(n), minute(n))
	}
	if len(c.Members) != maxCutMembers || !c.last("1").Equal(minute(3)) || !c.last("4").Equal(minute(4)) {
		t.Errorf("%d members are listed, and the cuts of two are %s and %s", len(c.Members), c.last("1"), c.last("4"))
	}
}
