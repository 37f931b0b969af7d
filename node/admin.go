package node

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
)

// adminPatience is how long a command waits for a primary that does not answer, as while it takes up a new master key.
const adminPatience = 5 * time.Second

// An AdminLink carries an administrator's commands to the primary key server. Give it to keyserver.RemoteAdmin. It is
// safe for concurrent use.
type AdminLink struct {
	ctx     context.Context
	clock   clock.Clock
	courier *membership.Courier
}

// OpenAdminLink returns the link of the administrator whose member folder is config.Dir. The first time, config needs
// its Invite. A node may be running in the folder. Commands are given up when ctx ends.
func OpenAdminLink(ctx context.Context, config Config) (*AdminLink, error) {
	settings, err := config.check()
	if err != nil {
		return nil, err
	}
	link := &AdminLink{ctx: ctx, clock: settings.Env.Clock}
	// A node that is running in the folder keeps its membership up to date by itself.
	if err := link.patiently(func() error { return renewMembership(ctx, settings) }); err != nil && !errors.Is(err, ErrInUse) {
		return nil, err
	}
	link.courier, err = membership.NewCourier(settings.Env, settings.Dir, settings.sealing(), settings.bootstrap)
	if err != nil {
		return nil, err
	}
	return link, nil
}

// renewMembership enrols a folder or renews its statement, and so pins any later recovery key or authority.
func renewMembership(ctx context.Context, s settings) error {
	s.impatient = true
	n := newNode(s)
	err := n.enrol(ctx)
	return cmp.Or(err, n.release())
}

// Call has the primary run one command. It is for keyserver.RemoteAdmin, which knows the commands.
func (l *AdminLink) Call(command string, arguments []byte) (result []byte, err error) {
	err = l.patiently(func() (err error) {
		result, err = l.courier.Administer(l.ctx, &wire.AdminCommand{Name: command, Arguments: arguments})
		return err
	})
	return result, err
}

// patiently repeats an attempt for a while if no key server answered. It never sends a command a second time.
func (l *AdminLink) patiently(attempt func() error) error {
	for began := l.clock.Now(); ; {
		err := attempt()
		if !errors.Is(err, client.ErrUnreachable) || client.OutcomeUnknown(err) ||
			l.clock.Since(began) > adminPatience || !l.clock.Sleep(l.ctx, membership.FirstRetry) {
			return err
		}
	}
}

// Close frees the link.
func (l *AdminLink) Close() error { return l.courier.Close() }
