package node

import (
	"github.com/hedgerow-p2p/hedgerow/node/internal/token"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A Session is the node as the holder of a token may use it. Its methods are those of Node, but stay within the token's
// grants, and have durable names and idempotency keys of their own. The Node knows those names as "token/name".
//
// Once the token is withdrawn or has expired, every call and every subscription ends with ErrDenied. A Session needs no closing.
type Session struct {
	node *Node
	// token is nil in the session by which the Node's own methods do their work.
	token *token.Token
}

// Login returns the session of a token, or ErrDenied if the secret is not that of a valid one.
func (n *Node) Login(secret string) (*Session, error) {
	t, err := n.tokens.Login(secret)
	if err != nil {
		return nil, err
	}
	return &Session{n, t}, nil
}

func (n *Node) asMember() *Session { return &Session{node: n} }

// Token returns what the session may do.
func (s *Session) Token() report.Token { return s.token.Describe() }

// Done is closed once the token is withdrawn or has expired, or the node's own Done is.
func (s *Session) Done() <-chan struct{} { return s.token.Valid().Done() }

// Err is nil until Done is closed, and then says why it is.
func (s *Session) Err() error { return s.token.Err() }

// Status has the token's name, grants and durable names, and nothing else of the node. Once Done, it has only the name.
func (s *Session) Status() report.Status {
	t := s.Token()
	if s.Err() != nil {
		return report.Status{Role: "node", Token: t.Name}
	}
	return report.Status{Role: "node", Token: t.Name, SubscribeGrants: t.Subscribe, PublishGrants: t.Publish, Durable: s.durableStatus()}
}
