package keyserver

import (
	"reflect"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/issuing"
)

func (d *device) askAttributes(epoch credentials.Epoch) *wire.KeyResponse {
	return d.ask(&wire.KeyRequest{Ask: &wire.KeyRequest_Attribute{Attribute: &wire.AttributeRequest{Epoch: epoch.Wire()}}})
}

func TestPastAttributeKeysHoldWhatWasHeldThenAndNow(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		d := f.member("ann", Grants{Subscribe: []string{"quakes"}, Attributes: credentials.Attributes{"role": {"nurse", "porter"}}})
		then := credentials.Epoch{Slot: f.slot()}
		f.advance(2 * time.Hour)
		f.stopClock()
		check(t, f.admin.SetAttributes("ann", credentials.Attributes{"role": {"doctor", "nurse"}}))
		for epoch, want := range map[credentials.Epoch]credentials.Attributes{
			{Slot: then.Slot - 1}:           nil,
			then:                            {"role": {"nurse"}},
			{Slot: f.slot(), Generation: 1}: {"role": {"doctor", "nurse"}},
		} {
			keys := d.askAttributes(epoch).GetAttributeKeys()
			if len(keys) != 1 || !reflect.DeepEqual(credentials.AttributesFrom(keys[0].GetAttributes()), want) || (len(keys[0].GetKey()) == 0) != (want == nil) {
				t.Fatalf("%v: %d keys, want one for %v", epoch, len(keys), want)
			}
			if epoch != then {
				continue
			}
			key, err := abe.ParseKey(keys[0].GetKey())
			check(t, err)
			public, err := abe.ParsePublic(f.server.current().issuers.InForce.Attributes().Public())
			check(t, err)
			for text, opens := range map[string]bool{`role = "nurse"`: true, `role in ("doctor", "porter")`: false} {
				readers, err := abe.Parse(text)
				check(t, err)
				sealed, err := public.Seal(then, readers, []byte("secret"))
				check(t, err)
				if _, err := key.Open(then, readers, sealed); (err == nil) != opens {
					t.Errorf("%s: %v", text, err)
				}
			}
		}
		for _, slot := range []uint64{1, f.slot() + 100} {
			if resp := d.askAttributes(credentials.Epoch{Slot: slot, Generation: 1}); len(resp.GetAttributeKeys()) > 0 || resp.GetRefusal() != nil {
				t.Errorf("slot %d: %d keys, %v", slot, len(resp.GetAttributeKeys()), resp.GetRefusal())
			}
		}

		// The clock stands still, so nothing that is spent comes back.
		check(t, f.server.current().limits.Charge(d.host.ID(), admission.MemberBurst-15*issuing.LabelCost))
		d.askAttributes(then)
		d.askAttributes(then)
		wantRefusal(t, d.askAttributes(then), wire.KeyRefusal_BUSY, "too many")
	})
}
