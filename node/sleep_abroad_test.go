package node_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// A machine's network often comes back a moment after it wakes.
func TestAMemberAbroadResumesSoonThoughHomeMissedItsFirstRequestAfterASleep(t *testing.T) {
	laptop := newLaptop(t)
	home, host := laptop.start(newSite(t, longEpoch)), laptop.start(newSite(t, time.Hour))
	check(t, host.AddPartner("acme", home.partnerToken(), keyserver.Trust{}))
	host.allow(`partner = "acme"`, mayRead)
	config := host.visitor(home.enrolled("alice"))
	warnings := watched(&config)
	alice := laptop.open(host, config)

	home.stop()
	laptop.sleep(9 * time.Hour)
	warnings.await(t, "cannot renew the member's passport")
	laptop.start(home)
	back := time.Now()
	sub := listen(t, alice, everything)
	// An invite is dated by the real clock, so it has to outlast the sleep.
	invite, err := host.Invite("bob", grantsOf(mayWrite), 24*time.Hour)
	check(t, err)
	sent := newSource(t, laptop.open(host, node.Config{Dir: t.TempDir(), Invite: invite, Log: host.log})).finish()
	eventually(t, func() error {
		if got := sub.count(); got != len(sent) {
			return fmt.Errorf("%d of %d events arrived", got, len(sent))
		}
		return nil
	})
	if took := time.Since(back); took > wakeLimit {
		t.Fatalf("delivery resumed after %s", took)
	}
}
