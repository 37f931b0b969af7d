package keyserver

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials/issuer"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/statefile"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// replicaName is the file that makes a state folder a replica's.
const replicaName = "replica.json"

// A replicaFile is what a replica does not take from the primary.
type replicaFile struct {
	Version   int       `json:"version"`
	Peer      peer.ID   `json:"peer"`
	Identity  string    `json:"identity"`
	Addresses addresses `json:"addresses"`
}

// readRole finds out whether the folder is a replica's, and then keeps all but
// the primary's changes out of its store.
func (s *state) readRole(dir string) error {
	path := filepath.Join(dir, replicaName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	s.replica = &replicaFile{}
	if err := json.Unmarshal(data, s.replica); err != nil {
		return fmt.Errorf("%s is damaged (%w); add the replica anew, in another folder", path, err)
	}
	if s.replica.Version != fileVersion {
		return wrongVersion(path, s.replica.Version, fileVersion)
	}
	s.store.readOnly = invalidf("%s holds a replica, which changes nothing by itself; run this in the folder of the primary, %s",
		dir, s.settings.primary())
	return nil
}

// primary names the primary for an operator.
func (s *settings) primary() string {
	if len(s.Reachable) == 0 {
		return s.Peer.String()
	}
	return s.Reachable[0] + "/p2p/" + s.Peer.String()
}

// identity returns what the server's peer key derives from.
func (s *state) identity() string {
	if s.replica != nil {
		return s.replica.Identity
	}
	return s.settings.Identity
}

// addresses returns where the server runs unless told otherwise.
func (s *state) addresses() addresses {
	if s.replica != nil {
		return s.replica.Addresses
	}
	return s.settings.Addresses
}

// joinPrimary spends config.Follow to make a replica's folder. A replica that has
// joined ignores its spent token.
func joinPrimary(ctx context.Context, config Config) error {
	invite, err := parseReplicaToken(config.Follow)
	if err != nil {
		return err
	}
	if findStateFile(config.Dir) != "" {
		switch state, err := loadState(config.Dir); {
		case err != nil:
			return err
		case state.settings.Network != invite.Network:
			return invalidf("%s belongs to another network than this token is for; use another folder", config.Dir)
		case state.replica == nil && state.settings.Identity == "":
			return invalidf("%s holds the primary; give the replica a folder of its own", config.Dir)
		}
		return nil
	}

	// Whatever can fail here does so before the token is spent.
	self := replicaFile{Version: fileVersion}
	if len(config.Listen)+len(config.Announce) == 0 {
		for _, addr := range p2p.DefaultListen(invite.Addrs) {
			config.Listen = append(config.Listen, addr.String())
		}
	}
	if self.Addresses, err = fixAddresses(config.Env, config.Listen, config.Announce); err != nil {
		return err
	}
	if err := statefile.MakeDir(config.Dir); err != nil {
		return err
	}
	lock, err := lockFolder(config.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := checkUnused(config.Dir); err != nil {
		return err
	}

	welcome, err := fetchWelcome(ctx, config.Env, invite.Addrs, invite.Secret, config.Log)
	if err != nil {
		return err
	}
	var seed masterSeed
	var initial settings
	copy(seed[:], welcome.GetSeed())
	if issuer.New(seed).Authority().Network() != invite.Network || json.Unmarshal(welcome.GetSettings(), &initial) != nil {
		return errors.New("the primary sent another network's key, or settings that cannot be read; run the same hedgerow on both")
	}
	self.Identity = welcome.GetIdentity()
	if self.Peer, err = peerID(seed, self.Identity); err != nil {
		return err
	}
	encoded, err := json.Marshal(self)
	if err != nil {
		return err
	}
	// This one first, so that the folder never looks like a primary's.
	if err := statefile.Write(filepath.Join(config.Dir, replicaName), append(encoded, '\n')); err != nil {
		return err
	}
	if err := seed.write(filepath.Join(config.Dir, masterName)); err != nil {
		return err
	}
	return createStore(filepath.Join(config.Dir, storeName), &initial)
}

// fetchWelcome waits for the primary, whose peer id the token holds. It asks
// under a passing identity, as the lasting one derives from the answer.
func fetchWelcome(ctx context.Context, e env.Env, primary []ma.Multiaddr, secret []byte, log *slog.Logger) (*wire.ReplicaWelcome, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	h, err := p2p.NewHost(e, key, nil, nil)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	stream, err := callPrimary(ctx, h, primary)
	if err != nil {
		log.Warn("waiting for the primary", "error", err)
	}
	for err != nil {
		if !e.Clock.Sleep(ctx, redialInterval) {
			return nil, fmt.Errorf("waiting for the primary (%w): %w", err, ctx.Err())
		}
		stream, err = callPrimary(ctx, h, primary)
	}
	defer stream.Close()
	var reply wire.ReplicaReply
	_ = stream.SetDeadline(time.Now().Add(answerTimeout))
	if err = wire.Write(stream, &wire.ReplicaRequest{Secret: secret}); err == nil {
		err = wire.Read(stream, &reply, wire.MaxReplicaReply)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the primary did not answer the token (%w); try again", err)
	case reply.GetRefusal() != "":
		return nil, denied(drops.NotMember, "%s", reply.GetRefusal())
	}
	return reply.GetWelcome(), nil
}

func callPrimary(ctx context.Context, h host.Host, addrs []ma.Multiaddr) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	id, err := p2p.Dial(ctx, h, addrs)
	if err != nil {
		return nil, err
	}
	return h.NewStream(ctx, id, wire.ReplicaProtocol)
}
