package replication

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/address"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// JoinConfig says how to make a replica's folder.
type JoinConfig struct {
	Dir   string
	Token string
	// Listen and Announce are stored as the replica's own addresses.
	Listen, Announce []string
	Env              env.Env
	Log              *slog.Logger
}

// Join spends a token to make a replica's folder, and waits for the primary until ctx ends. If the folder is a
// replica's of that network already, it does nothing, so the same command can start the replica again.
func Join(ctx context.Context, config JoinConfig) error {
	invite, err := parseToken(config.Token)
	if err != nil {
		return err
	}
	if store.FindStateFile(config.Dir) != "" {
		return checkJoined(config.Dir, invite.Network)
	}

	// Whatever can fail on this machine is done before the token is spent.
	listen := config.Listen
	if len(config.Listen)+len(config.Announce) == 0 {
		for _, addr := range p2p.DefaultListen(invite.Addrs) {
			listen = append(listen, addr.String())
		}
	}
	addresses, err := address.Fix(config.Env, listen, config.Announce)
	if err != nil {
		return err
	}
	if err := statefile.MakeDir(config.Dir); err != nil {
		return err
	}
	lock, err := store.Lock(config.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := store.CheckUnused(config.Dir); err != nil {
		return err
	}

	self := store.ReplicaFile{Version: store.FileVersion, Addresses: addresses}
	self.NewOwnKey()
	welcome, err := fetchWelcome(ctx, config, invite, &self)
	if err != nil {
		return err
	}
	initial, keys, err := readWelcome(welcome, invite.Network)
	if err != nil {
		return err
	}
	self.Identity = welcome.GetIdentity()
	return store.CreateReplica(config.Dir, self, keys, initial)
}

// checkJoined returns an error unless a folder is that of a replica of the network, or of one that has been promoted.
func checkJoined(dir string, id credentials.Network) error {
	switch folder, err := store.Open(dir); {
	case err != nil:
		return err
	case folder.Initial.Network != id:
		return fault.Invalidf("%s belongs to another network than this token is for; use another folder", dir)
	case folder.Replica == nil && folder.Initial.Identity == "":
		return fault.Invalidf("%s holds the primary; give the replica a folder of its own", dir)
	}
	return nil
}

// fetchWelcome waits for the primary, whose peer id the invite holds, and spends the secret. It asks under a temporary
// identity, because the replica's own derives from the answer.
func fetchWelcome(ctx context.Context, config JoinConfig, invite client.Invite, self *store.ReplicaFile) (*wire.ReplicaWelcome, error) {
	e, log := config.Env, config.Log
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	h, err := p2p.NewHost(e, key, nil, nil)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	stream, err := dialPrimary(ctx, p2p.Dial, h, invite.Addrs)
	for first := true; err != nil; first = false {
		if errors.Is(err, p2p.ErrOldRelease) {
			return nil, err
		}
		if first {
			log.Warn("waiting for the primary", "error", err)
		}
		if !e.Clock.Sleep(ctx, redialInterval) {
			return nil, fmt.Errorf("waiting for the primary (%w): %w", err, ctx.Err())
		}
		stream, err = dialPrimary(ctx, p2p.Dial, h, invite.Addrs)
	}
	defer stream.Close()
	req := &wire.ReplicaRequest{Secret: invite.Secret}
	if err := prove(req, self, invite.Network, stream.Conn()); err != nil {
		return nil, err
	}
	var reply wire.ReplicaReply
	_ = stream.SetDeadline(time.Now().Add(messageTimeout))
	err = wire.Write(stream, req)
	if err == nil {
		err = wire.Read(stream, &reply, wire.MaxReplicaReply)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the primary did not answer the token (%w); try again", err)
	case reply.GetRefusal() != "":
		return nil, fault.Denied(drops.NotMember, "%s", reply.GetRefusal())
	}
	return reply.GetWelcome(), nil
}
