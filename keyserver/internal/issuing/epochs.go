package issuing

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// An entitlement is an epoch whose keys may be issued, and the grants under which they may.
type entitlement struct {
	epoch  credentials.Epoch
	grants []policy.Grant
}

// entitlements returns those of the asked epochs that can be issued under some of the grants, in order.
func (s *Service) entitlements(
	p *current.Policy, grants []policy.Grant, asked []*wire.Epoch, oldestSlot uint64,
) ([]entitlement, error) {
	epochs, err := s.issuable(p, asked, oldestSlot)
	var entitled []entitlement
	for _, epoch := range epochs {
		if held := p.Timeline().Counting(grants, epoch); len(held) > 0 {
			entitled = append(entitled, entitlement{epoch, held})
		}
	}
	return entitled, err
}

// issuable returns those of the asked epochs for which anybody can have keys, in order and without repeats. They lie
// between oldestSlot and the last slot that members prefetch.
func (s *Service) issuable(p *current.Policy, asked []*wire.Epoch, oldestSlot uint64) ([]credentials.Epoch, error) {
	var epochs []credentials.Epoch
	for _, encoded := range asked {
		epoch := credentials.EpochFrom(encoded)
		if epoch.Generation > p.Generation() {
			// This may be a replica that is about to hear of the rotation.
			return nil, fault.Busy(current.PollInterval)
		}
		if epoch.Slot < oldestSlot || epoch.Slot > s.presentSlot()+p.PrefetchEpochs() {
			continue
		}
		if p.Timeline().Usable(epoch, s.clock.Now()) && s.issuers.of(epoch.Generation) != nil {
			epochs = append(epochs, epoch)
		}
	}
	slices.SortFunc(epochs, credentials.Epoch.Compare)
	return slices.Compact(epochs), nil
}

// issuerOf returns that of an epoch which issuable has returned.
func (s *Service) issuerOf(epoch credentials.Epoch) (*issuer.Issuer, error) {
	if i := s.issuers.of(epoch.Generation); i != nil {
		return i, nil
	}
	return nil, fault.Busy(0) // Its seed has been deleted this moment, so the next request leaves the epoch out.
}

func (s *Service) presentSlot() uint64 { return s.calendar.Slot(s.clock.Now()) }

// previousSlot returns the slot before the present one, in which a member's clock may still be.
func (s *Service) previousSlot() uint64 { return s.presentSlot() - 1 }

// oldestReadable returns the first slot in which a feed of a type may still be on record.
func (s *Service) oldestReadable(space *credentials.Space) uint64 {
	return min(s.previousSlot(), s.calendar.Slot(s.clock.Now().Add(-space.Type.Retain-feed.RecordMargin)))
}
