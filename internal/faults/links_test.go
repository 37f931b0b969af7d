package faults

import (
	"bytes"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

func TestLinksObeyTheLastOrder(t *testing.T) {
	islander, other := test.RandPeerIDFatal(t), test.RandPeerIDFatal(t)
	island := []peer.ID{islander}
	var links Links
	for _, c := range []struct {
		order               Conditions
		toIslander, toOther bool
	}{
		{Conditions{Island: island}, true, false},
		{Conditions{Island: island, OnIsland: true}, false, true},
		{Conditions{}, false, false},
		{Conditions{Loss: Loss{Rate: 1 - 1e-12}}, true, true},
	} {
		var line bytes.Buffer
		if err := Order(&line, c.order); err != nil || links.Obey(&line) != nil {
			t.Fatalf("%+v was not obeyed: %v", c.order, err)
		}
		if links.Lost(islander, feed.Message{}) != c.toIslander || links.Lost(other, feed.Message{}) != c.toOther {
			t.Errorf("%+v loses the wrong frames", c.order)
		}
	}
	for _, line := range []string{"nonsense", `{"Loss":{"Rate":2}}`} {
		if links.Obey(strings.NewReader(line)) == nil {
			t.Errorf("%s was obeyed", line)
		}
	}
}
