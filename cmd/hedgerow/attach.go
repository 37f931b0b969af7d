package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node"
)

const (
	attachRetry = 50 * time.Millisecond
	// quietWait is how long a command waits before it says what for.
	quietWait = time.Second
)

// An attachment is a command's hold on the node in its state folder, or at --url. The
// command speaks HTTP even to a node of its own, so there is one path to test.
type attachment struct {
	*api.Client
	// lease is nil with --url: other machines have no say in how long a node runs.
	lease io.Closer
	// own is the node, if this process runs it.
	own *node.Node
	log *slog.Logger
}

// attach uses the node at --url, or finds the one in the state folder, or else runs one.
func attach(ctx context.Context, flags *nodeFlags, log *slog.Logger) (*attachment, error) {
	switch remote, err := flags.dial(log); {
	case err != nil:
		return nil, err
	case remote != nil:
		return &attachment{Client: remote, log: log}, nil
	}
	config, err := flags.config(log)
	if err != nil {
		return nil, err
	}
	a := &attachment{log: log}
	notice := time.After(quietWait)
	for {
		switch err := a.connect(ctx, config.Dir); {
		case err == nil:
			if err := a.checkNetwork(ctx, config); err != nil {
				return nil, errors.Join(err, a.lease.Close())
			}
			flags.warnIfIgnored(log, config.Dir)
			return a, nil
		case httpStatus(err) == http.StatusNotFound:
			return nil, usageError(fmt.Errorf("what runs in %s is not a node; give a member's folder with --dir", config.Dir))
		case !isGone(err):
			return nil, err
		}
		// Another process may be just starting or stopping a node there.
		if err := a.open(ctx, config); !errors.Is(err, node.ErrInUse) {
			return a, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-notice:
			log.Info("waiting for the node that another process runs in " + config.Dir)
		case <-time.After(attachRetry):
		}
	}
}

// withNode makes cmd use the node at --url or in --dir, or run one meanwhile.
func withNode(cmd *cobra.Command, use func(context.Context, *api.Client, []string) error) {
	var flags nodeFlags
	flags.addTo(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a, err := attach(cmd.Context(), &flags, loggerOf(cmd))
		if err != nil {
			return err
		}
		defer a.release(cmd)
		return use(cmd.Context(), a.Client, args)
	}
}

// checkNetwork refuses another network's token, as a starting node does. The
// events would otherwise go to a network that the user did not name.
func (a *attachment) checkNetwork(ctx context.Context, config node.Config) error {
	token, parse := config.Invite, client.ParseInvite
	if config.Partner != "" {
		token, parse = config.Partner, client.ParsePartnerToken
	}
	if token == "" {
		return nil
	}
	invite, err := parse(token)
	if err != nil {
		return err
	}
	status, err := a.Status(ctx)
	if err == nil && status.Network != invite.Network.String() {
		return usageError(fmt.Errorf("%s has joined another network than this invite is for; use another folder", config.Dir))
	}
	return err
}

// warnIfIgnored is for a command that has found a node running.
func (f *nodeFlags) warnIfIgnored(log *slog.Logger, dir string) {
	if given := f.givenSettings(); len(given) > 0 {
		log.Warn("a node already runs in " + dir + "; ignoring " + strings.Join(given, ", "))
	}
}

// dial returns a client of the node at --url, or nil if the command is to use a folder.
func (f *nodeFlags) dial(log *slog.Logger) (*api.Client, error) {
	remote, err := f.remote.dial()
	if remote == nil {
		return nil, err
	}
	// Events must not go to another network than the one that the user has named.
	for _, name := range []string{"invite", "invite-file", "partner", "home"} {
		if f.remote.typed(name) {
			return nil, usageError(fmt.Errorf("--%s is for a node in a folder, not for the one at %s; leave it out, or give --dir in place of --url", name, remote.URL))
		}
	}
	if given := f.givenSettings(); len(given) > 0 {
		log.Warn("using the node at " + remote.URL + "; ignoring " + strings.Join(given, ", "))
	}
	return remote, nil
}

// isGone reports whether err means that no node is there, or that it is closing.
func isGone(err error) bool {
	_, unanswered := errors.AsType[*url.Error](err)
	return unanswered || errors.Is(err, endpoint.ErrNotRunning) || httpStatus(err) == http.StatusServiceUnavailable
}

func (a *attachment) connect(ctx context.Context, dir string) (err error) {
	a.Client, err = api.Connect(ctx, dir)
	if err != nil {
		return err
	}
	a.lease, err = a.Lease(ctx)
	return err
}

func (a *attachment) open(ctx context.Context, config node.Config) (err error) {
	a.own, err = node.Open(ctx, config)
	if err != nil {
		return err
	}
	if err := a.connect(ctx, config.Dir); err != nil {
		return errors.Join(err, a.own.Close())
	}
	return nil
}

// release lets go of the node. One that this process runs stays until its last
// client has left or another signal comes.
func (a *attachment) release(cmd *cobra.Command) {
	if a.lease != nil {
		_ = a.lease.Close()
	}
	if a.own == nil {
		return
	}
	// The rest of a pipeline need not wait for other people's clients.
	_ = stdio.Of(cmd.Context()).Out.Close()
	ctx, stop := signal.NotifyContext(context.WithoutCancel(cmd.Context()), stopSignals...)
	notice := time.AfterFunc(quietWait, func() {
		a.log.Info("waiting for the other clients of this process's node to leave; interrupt to cut them off")
	})
	_ = a.own.Drain(ctx)
	notice.Stop()
	stop()
	if err := a.own.Close(); err != nil {
		a.log.Warn("closing the node", "error", err)
	}
}
