package member

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func TestARelaysOwnSeatsDoNotCountTowardTheLimit(t *testing.T) {
	w := newWorld(t, dissemination.Multicredential)
	network := fixture.New(t, "[types.events.attributes]\nname = { type = \"string\" }")
	hub, space, last := w.add("hub"), network.Space(testType), 0
	subscribe := func(keys *wire.ReaderKeys, options Options) error {
		last++
		s := NewSubscription(options)
		s.AddKeys(space, []*wire.ReaderKeys{keys})
		return hub.Subscribe(s, space)
	}
	subscribeToNames := func(count int) error {
		names := make([]string, count)
		for i := range names {
			names[i] = fmt.Sprintf(`"%d"`, last*count+i)
		}
		filter := "name in (" + strings.Join(names, ",") + ")"
		return subscribe(network.Member("hub").ReaderKeys(w.epoch, testType, filter), Options{})
	}
	relay := func() error { return subscribe(network.Issuer.Relay(space, w.epoch, hub.self), Options{Keep: true}) }

	// The second call of relay stands for a renewal of its keys.
	if err := errors.Join(relay(), subscribeToNames(maxSeats/2), subscribeToNames(maxSeats/2), relay()); err != nil {
		t.Fatal(err)
	}
	if err := subscribeToNames(1); !errors.Is(err, ErrTooManySeats) || len(hub.Seats()) != maxSeats+len(space.Trees()) {
		t.Fatalf("got %v, with %d seats", err, len(hub.Seats()))
	}
}
