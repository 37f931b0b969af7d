package membership

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

const (
	// homeCheckInterval is the longest that a node in a partner network goes without
	// asking whether it is still a member of its home network.
	homeCheckInterval = time.Minute
	// homeTimeout bounds that request while there is an earlier passport to fall back on.
	homeTimeout = 5 * time.Second
	// passportLife is how long a partner accepts a passport, unless its epoch is shorter.
	passportLife = 10 * time.Minute
)

// passports fetches, from the member's home network, the passports that it shows to
// the key server of a partner network. It has a host of its own: if two hosts had the
// member's peer id, the home key server could not tell this one from its node there.
type passports struct {
	cfg       Config
	host      host.Host
	home      *client.Client
	authority *cert.Authority
	// addrs are those of the invite that the member joined its home network by.
	addrs []ma.Multiaddr
	// epochLength is the partner network's, or 0 until that is known.
	epochLength atomic.Int64

	// mu guards the rest, and is held during a request.
	mu       task.Mutex
	origin   *wire.Origin
	bulletin *cert.Bulletin
	passport *wire.Passport
	fetched  time.Time
	// asked is when the home key server was last asked, and failure why that gave nothing.
	asked   time.Time
	failure error
}

func newPassports(cfg Config, origin *wire.Origin) (p *passports, err error) {
	p = &passports{cfg: cfg, origin: origin, mu: task.NewMutex()}
	succession, err := cert.ReadSuccession(origin.GetAuthority(), origin.GetSuccession())
	if err != nil {
		return nil, fmt.Errorf("%s: the home network: %w", cfg.Dir, err)
	}
	p.authority = succession.Authority()
	if p.authority.Network() == cfg.Network.ID {
		return nil, errkind.Invalidf("the partner token is that of the member's own network; ask for the other network's")
	}
	if p.addrs, err = addrsOf(origin.GetHome()); err != nil {
		return nil, fmt.Errorf("%s: the home key server's address: %w", cfg.Dir, err)
	}
	if p.host, err = newCourierHost(cfg.Env); err != nil {
		return nil, err
	}
	p.home = client.New(cfg.Env.Clock, p.host, p.authority.Network(), p2p.Group(p.addrs))
	p.home.OnBulletin = p.followKeyServers
	p.home.Trust(p.authority)
	p.followKeyServers(origin.GetBulletin())
	return p, nil
}

// followKeyServers takes a bulletin of the home network, whose key servers may move or be rekeyed.
func (p *passports) followKeyServers(signed *wire.Signed) {
	b, err := p.authority.Bulletin(signed)
	if p.cfg.Drops.AddError(err) || p.bulletin != nil && !b.Supersedes(p.bulletin) {
		return
	}
	p.bulletin, p.origin.Bulletin, p.origin.Succession = b, signed, p.authority.Succession().Wire()
	p.home.Follow(b, p.addrs)
	if err := p.cfg.Store.SaveOrigin(p.origin); err != nil {
		p.cfg.Tasks.Log.Warn("cannot save the home key server's bulletin", "error", err)
	}
}

func (p *passports) setEpochLength(length time.Duration) { p.epochLength.Store(int64(length)) }

// life returns for how long the partner accepts a passport.
func (p *passports) life() time.Duration {
	if epoch := time.Duration(p.epochLength.Load()); epoch > 0 {
		return min(passportLife, epoch)
	}
	return passportLife
}

// interval returns how often to show a new passport, which is well within its life.
func (p *passports) interval() time.Duration { return min(homeCheckInterval, p.life()/2) }

// recent returns a passport that is fresh enough. While the home network is out of
// reach it returns the last one, for the partner to judge.
func (p *passports) recent(ctx context.Context) (*wire.Passport, error) {
	if p.mu.Lock(ctx) != nil {
		return nil, fmt.Errorf("%w: %w", client.ErrUnreachable, ctx.Err())
	}
	defer p.mu.Unlock()
	clock := p.cfg.Env.Clock
	if p.passport != nil {
		// After the machine has slept, a passport may be too old although home was asked a moment ago.
		if clock.Since(p.asked) < p.interval()/2 && clock.Since(p.fetched) <= p.life() {
			return p.passport, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, homeTimeout)
		defer cancel()
	}
	signer := cert.NewSigner(p.authority.Network(), p.cfg.Store.Identity())
	passport, err := p.home.FetchPassport(ctx, p.cfg.Host.ID(), signer, p.cfg.Network.ID)
	if err != nil && (p.passport == nil || !errors.Is(err, client.ErrUnreachable)) {
		p.passport = nil
		return nil, fmt.Errorf("in the member's home network: %w", err)
	}
	if err == nil {
		p.passport, p.fetched = passport, clock.Now()
	} else if p.failure == nil {
		p.cfg.Tasks.Log.Warn("cannot renew the member's passport at home", "error", err)
	}
	p.asked, p.failure = clock.Now(), err
	return p.passport, nil
}
