package node_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
)

// A machine's network often comes back a moment after it wakes.
func TestAMemberAbroadResumesSoonThoughHomeMissedItsFirstRequestAfterASleep(t *testing.T) {
	sleep := fixture.WallClockStep(t)
	home := newSite(t, longEpoch).start()
	host := trusting(home, time.Hour)
	host.allow(`partner = "acme"`, mayRead)
	config := host.visitor(home.enrolled("alice"))
	warnings := watched(&config)
	alice := host.open(config)

	home.stop()
	sleep(9 * time.Hour)
	warnings.await(t, "cannot renew the member's passport")
	home.start()
	back := time.Now()
	sub := listen(t, alice, everything)
	sent := newSource(t, host.open(host.invite("bob", mayWrite))).finish()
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
