package policy

import (
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

func TestWhichPartnersAConditionReaches(t *testing.T) {
	for _, tc := range []struct {
		condition, listed string
		// want has the networks whose member with role=x and site=y holds the rule, with "-" for this one.
		want string
	}{
		{`role = "x"`, "", "-"},
		{`role = "x"`, "b", "-b"},
		{`role = "z"`, "b", ""},
		{`partner = "a"`, "b", "a"},
		{`role = "x" or partner = "a"`, "", "-a"},
		{`role = "x" and partner in ("a", "b")`, "", "ab"},
		{`role = "x" and (site = "y" or partner = "a")`, "", "-a"},
		{`role = "x" or role = "z" and partner = "a"`, "", "-"},
		{`partner != "a"`, "", "b"},
	} {
		g := Grant{If: tc.condition}
		if tc.listed != "" {
			g.Partners = map[string]time.Time{tc.listed: {}}
		}
		r, err := ParseRule(g, nil)
		if err != nil {
			t.Fatal(err)
		}
		got, asserted := "", credentials.Attributes{"role": {"x"}, "site": {"y"}}
		if _, held := r.HeldSince(&Member{Attributes: asserted}); held {
			got += "-"
		}
		for _, name := range []string{"a", "b"} {
			p := Partner{Name: name, Trust: Trust{Attributes: []string{"role", "site"}}}
			if _, held := r.HeldSince(&Member{Partner: name, Attributes: p.TrustedAttributes(asserted)}); held {
				got += name
				if !r.Reaches(p) {
					t.Errorf("%s is held by a member of %s, but is not said to reach it", tc.condition, name)
				}
			}
		}
		if got != tc.want {
			t.Errorf("%s, listing %q, is held in %q, want %q", tc.condition, tc.listed, got, tc.want)
		}
	}
}
