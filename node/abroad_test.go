package node_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func (s *site) partnerToken() string {
	token, err := s.PartnerToken()
	check(s.t, err)
	return token
}

// trusting returns a network that calls home "acme".
func trusting(home *site, epoch time.Duration, attributes ...string) *site {
	host := home.neighbour(epoch)
	check(home.t, host.AddPartner("acme", home.partnerToken(), keyserver.Trust{Attributes: attributes}))
	return host
}

func (s *site) visitor(home node.Config) node.Config {
	return node.Config{
		Dir: s.t.TempDir(), Partner: s.partnerToken(), Home: home.Dir, Log: home.Log.With("abroad", true), Env: s.env,
	}
}

// enrolled returns the folder of a member whose node is not running.
func (s *site) enrolled(name string, grants ...testnet.Grant) node.Config {
	config := s.invite(name, grants...)
	check(s.t, s.open(config).Close())
	return config
}

func (s *site) allow(condition string, grants ...testnet.Grant) {
	check(s.t, s.GrantIf(condition, grantsOf(grants...)))
}

func (s *sink) isDenied() {
	s.t.Helper()
	eventually(s.t, func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if len(s.faults) != 1 || !errors.Is(s.faults[0], node.ErrDenied) {
			return fmt.Errorf("%s has the faults %v, want ErrDenied alone", s.name, s.faults)
		}
		return nil
	})
}

func refusedAbroad(t *testing.T, config node.Config, kind error, why string) {
	t.Helper()
	n, err := node.Open(limited(t), config)
	if err == nil {
		check(t, n.Close())
	}
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, want %v: %s", err, kind, why)
	}
}

func TestAForeignMemberGetsJustWhatTheRuleGrants(t *testing.T) {
	simulate(t, func(t *testing.T, home *site) {
		host := trusting(home, time.Hour, "nationality")
		host.allow(`partner = "acme" and nationality = "UK"`,
			testnet.Subscribe("readings: level >= 4"), testnet.Publish("notes"))
		host.allow(`clearance = "secret" or partner = "globex"`, mayRead, testnet.Subscribe("notes"))

		// Her node at home keeps running, and what she is there counts for nothing here.
		config := home.invite("alice", mayRead, testnet.Relay(),
			testnet.Attr("nationality", "UK"), testnet.Attr("clearance", "secret"), testnet.Attr("partner", "globex"))
		atHome := home.open(config)
		visitor := host.visitor(config)
		alice := host.open(visitor)
		if status := alice.Status(); status.Name != "alice@acme" || status.Peer != atHome.Status().Peer || status.Relay {
			t.Errorf("abroad she is %+v", status)
		}
		if _, err := alice.Subscribe(limited(t), "notes", ""); !errors.Is(err, node.ErrDenied) {
			t.Errorf("an untrusted attribute gave %v", err)
		}
		sub, homeSub := listen(t, alice, interest{"", levelsFrom(4, levels).wants}), listen(t, atHome, everything)
		bob := host.join("bob", mayWrite, testnet.Subscribe("notes"))
		pub := newSource(t, bob)
		sub.gets(pub.finish())
		homeSub.gets(newSource(t, home.join("bob", mayWrite)).finish())

		notes, err := bob.Subscribe(limited(t), "notes", "")
		check(t, err)
		publishAll(t, alice, "notes", `{}`)
		for event, err := range notes.Events(limited(t)) {
			check(t, err)
			if event.Publisher != "alice@acme" {
				t.Errorf("her note is from %q", event.Publisher)
			}
			break
		}

		refusedAbroad(t, trusting(host, time.Hour).visitor(visitor), node.ErrInvalid, "itself abroad")

		check(t, host.RemovePartner("acme"))
		sub.isDenied()
		_ = alice.Close() // Her feed's end cannot be recorded.
		visitor.Partner, visitor.Home = "", ""
		refusedAbroad(t, visitor, node.ErrDenied, "does not trust")

		check(t, host.AddPartner("acme", home.partnerToken(), keyserver.Trust{Attributes: []string{"clearance"}}))
		host.allow(`clearance = "secret" and partner = "acme"`, mayRead)
		first := len(pub.sent)
		sub = listen(t, host.open(visitor), everything)
		sub.gets(pub.finish()[first:])
	})
}

func TestChangesAtHomeReachAMemberAbroad(t *testing.T) {
	simulate(t, func(t *testing.T, home *site) {
		host := trusting(home, shortEpoch, "role")
		host.allow(`role = "nurse" and partner = "acme"`, mayRead)
		nurse := testnet.Attr("role", "nurse")
		alice := host.open(host.visitor(home.enrolled("alice", nurse)))
		carol := host.open(host.visitor(home.enrolled("carol", nurse)))
		subs := []*sink{listen(t, alice, everything), listen(t, carol, everything)}
		pub := newSource(t, host.join("bob", mayWrite))
		pub.sendAcross(2)
		sent := pub.finish()
		for _, sub := range subs {
			sub.getsInOrder(sent)
		}

		check(t, home.Revoke("alice"))
		check(t, home.SetAttributes("carol", credentials.Attributes{"role": {"porter"}}))
		for _, sub := range subs {
			sub.isDenied()
		}
		<-alice.Done()
		if !strings.Contains(alice.Err().Error(), "home network") || carol.Err() != nil {
			t.Errorf("alice's node ended with %v, and carol's with %v", alice.Err(), carol.Err())
		}
		entries, err := host.Audit(keyserver.AuditQuery{})
		check(t, err)
		var actions []string
		for _, entry := range entries {
			routine := entry.Action == "issue" || entry.Action == "register"
			if !routine && (entry.Member == "" || entry.Member == "carol@acme") {
				actions = append(actions, entry.Action)
			}
		}
		if want := []string{"trust", "grant", "attr", "join", "attr", "rotate"}; !slices.Equal(actions, want) {
			t.Errorf("the audit log has %q, want %q", actions, want)
		}
	})
}

func TestJoiningAPartnerSaysWhatIsWrong(t *testing.T) {
	simulate(t, func(t *testing.T, home *site) {
		host, alice := trusting(home, time.Hour), home.enrolled("alice")
		for why, change := range map[string]func(*node.Config){
			"--home":                   func(c *node.Config) { c.Home = "" },
			"partner token too":        func(c *node.Config) { c.Partner = "" },
			"not both":                 func(c *node.Config) { c.Invite = alice.Invite },
			"does not start with":      func(c *node.Config) { c.Partner = alice.Invite },
			"cut short":                func(c *node.Config) { c.Partner = c.Partner[:len(c.Partner)-5] },
			"holds no node":            func(c *node.Config) { c.Home = t.TempDir() },
			"the member's own network": func(c *node.Config) { c.Partner = home.partnerToken() },
			"joined another network":   func(c *node.Config) { c.Dir = c.Home },
		} {
			config := host.visitor(alice)
			change(&config)
			refusedAbroad(t, config, node.ErrInvalid, why)
		}
	})
}
