package node

import (
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
	"github.com/hedgerow-p2p/hedgerow/node/internal/token"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// renewTimeout bounds the wait for newer grants, before a token is refused for going beyond the member's.
const renewTimeout = 2 * time.Second

// AddToken makes a token, and returns its secret. The node keeps only a hash of that, so it cannot be shown again.
//
// A grant that goes beyond the member's own gives ErrDenied, and the name of a token that has not expired ErrTokenExists.
// If the member's grants are narrowed later, they narrow the token's too. A node keeps up to 256 tokens.
func (n *Node) AddToken(ctx context.Context, wanted report.Token) (secret string, err error) {
	if err := n.tasks.Usable(); err != nil {
		return "", err
	}
	secret, err = n.tokens.Add(wanted, rightsIn(n.membership.Current()))
	if !errors.Is(err, ErrDenied) && !errors.Is(err, ErrInvalid) {
		return secret, err
	}
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	_ = n.Renew(ctx) // Without an answer, the grants and the schema that the node has must do.
	return n.tokens.Add(wanted, rightsIn(n.membership.Current()))
}

func rightsIn(snapshot *membership.Snapshot) token.Member {
	member := token.Member{Schema: snapshot.Schema}
	member.Subscribe, member.Publish = snapshot.Grants()
	return member
}

// Tokens lists the node's tokens by name, expired ones too.
func (n *Node) Tokens() []report.Token { return n.tokens.List() }

// RemoveToken withdraws a token at once, and ends all that is being done under it. Its durable names stay, for a new
// token with the same name. It gives ErrUnknownToken if there is no such token.
func (n *Node) RemoveToken(name string) error {
	if n.tasks.Open().Err() != nil {
		return ErrClosed
	}
	return n.tokens.Remove(name)
}

// AddToken is the method of that name, for a folder in which no node runs. It needs no network, and goes by the grants
// that the node last had.
func AddToken(config Config, wanted report.Token) (secret string, err error) {
	err = withTokens(config, func(s *store.Store, tokens *token.Tokens) error {
		snapshot, err := membership.Saved(config.Dir, s)
		if err == nil {
			secret, err = tokens.Add(wanted, rightsIn(snapshot))
		}
		return err
	})
	return secret, err
}

// Tokens is the method of that name, for a folder in which no node runs.
func Tokens(config Config) (list []report.Token, err error) {
	err = withTokens(config, func(_ *store.Store, tokens *token.Tokens) error {
		list = tokens.List()
		return nil
	})
	return list, err
}

// RemoveToken is the method of that name, for a folder in which no node runs.
func RemoveToken(config Config, name string) error {
	return withTokens(config, func(_ *store.Store, tokens *token.Tokens) error { return tokens.Remove(name) })
}

func withTokens(config Config, use func(*store.Store, *token.Tokens) error) error {
	if config.Dir != "" && !store.Exists(config.Dir) {
		return membership.NotJoined(config.Dir)
	}
	return withStore(config, func(s *store.Store) error {
		tasks := task.NewGroup(config.Env.Clock, config.Log)
		defer tasks.Wait()
		defer tasks.Stop()
		tokens, err := token.Load(tasks, s)
		if err != nil {
			return err
		}
		return use(s, tokens)
	})
}
