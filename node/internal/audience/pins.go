package audience

import (
	"slices"
	"strings"

	keys "github.com/hedgerow-p2p/hedgerow/credentials/audience"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
)

// RemoveSaved is Lists.Remove for the store of a node that is not running.
func RemoveSaved(s *store.Store, typ, name string) error {
	saved, err := s.Audiences()
	if err != nil {
		return err
	}
	pins, err := withoutPin(saved[typ], typ, name)
	if err != nil {
		return err
	}
	return s.SaveAudience(typ, pins)
}

func findPin(pins []store.Pin, name string) (int, bool) {
	return slices.BinarySearchFunc(pins, name, func(pin store.Pin, name string) int { return strings.Compare(pin.Name, name) })
}

// withPin adds a pin. If its name is there already, it takes over the date of that.
func withPin(pins []store.Pin, typ string, pin *store.Pin) ([]store.Pin, error) {
	switch i, found := findPin(pins, pin.Name); {
	case found:
		pin.Added = pins[i].Added
		pins[i] = *pin
		return pins, nil
	case len(pins) < keys.MaxMembers:
		return slices.Insert(pins, i, *pin), nil
	}
	return nil, errkind.Invalidf("the audience of %s has %d members, which is the limit; remove one first", typ, len(pins))
}

func withoutPin(pins []store.Pin, typ, name string) ([]store.Pin, error) {
	if i, found := findPin(pins, name); found {
		return slices.Delete(pins, i, i+1), nil
	}
	hint := "it is empty"
	var names []string
	for _, pin := range pins {
		names = append(names, pin.Name)
	}
	if len(names) > 0 {
		hint = input.Suggest(name, names)
	}
	return nil, errkind.Invalidf("%.80q is not in the audience of %.80s; %s", name, typ, hint)
}

func signedKeyOf(pin store.Pin) *wire.Signed {
	return &wire.Signed{Body: pin.Key, Signature: pin.Signature}
}

func fingerprintOf(pin store.Pin) string { return keys.Fingerprint(pin.Peer, signedKeyOf(pin)) }
