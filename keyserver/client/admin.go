package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// commandTimeout allows for a large policy file or audit log on a slow link.
const commandTimeout = 5 * time.Minute

// ErrNoAnswer is wrapped, beside ErrUnreachable, if a command was sent and its answer lost.
var ErrNoAnswer = errors.New("the command may or may not have taken effect, so check before you repeat it")

// ErrFailed is wrapped, beside ErrUnreachable, if the primary took a command and could not carry it out.
var ErrFailed = errors.New("the command failed")

// OutcomeUnknown reports whether a command may have taken effect in spite of an error from Administer.
func OutcomeUnknown(err error) bool { return errors.Is(err, ErrNoAnswer) || errors.Is(err, ErrFailed) }

// Administer has the primary run a command for an administrator, and returns the result. The client's host only
// carries it, and signer has the member's own key. The command is sent at most once.
func (c *Client) Administer(ctx context.Context, member peer.ID, signer *cert.Signer, command *wire.AdminCommand) ([]byte, error) {
	if size := len(command.GetArguments()); size > wire.MaxAdminCommand-1<<10 {
		return nil, errorf(ErrInvalid, "the command has %d bytes, over the limit of %d; run it in the key server's own folder",
			size, wire.MaxAdminCommand)
	}
	call, err := c.logIn(ctx, member, signer)
	if err != nil {
		return nil, err
	}
	defer call.stream.Close()
	var reply wire.AdminReply
	if err := call.exchange(ctx, command, &reply, wire.MaxAdminReply, commandTimeout); err != nil {
		return nil, fmt.Errorf("%w; %w", err, ErrNoAnswer)
	}
	switch refusal := reply.GetRefusal(); {
	case refusal == nil:
		return reply.GetResult(), nil
	case refusal.GetCause() == wire.KeyRefusal_FAILED:
		return nil, &kindError{errors.Join(ErrUnreachable, ErrFailed), refusal.GetMessage()}
	default:
		return nil, refusalError(refusal)
	}
}

// logIn returns a call on which the primary waits for the member's command.
func (c *Client) logIn(ctx context.Context, member peer.ID, signer *cert.Signer) (*call, error) {
	failure := errNoAddress
	for left := c.servers.Load().servers; len(left) > 0; {
		call, rest, err := c.greet(ctx, left, wire.AdminProtocol)
		if err != nil {
			return nil, err
		}
		login := &wire.AdminLogin{Member: []byte(member), Courier: []byte(c.host.ID()), Nonce: call.greeting.GetNonce()}
		var reply wire.AdminReply
		err = call.exchange(ctx, signer.Sign(cert.AdminLoginDomain, wire.Marshal(login)), &reply, wire.MaxHello, answerTimeout)
		refusal := reply.GetRefusal()
		if err == nil && refusal == nil {
			return call, nil
		}
		_ = call.stream.Close()
		switch {
		case err != nil:
			left, failure = rest, err
		case refusal.GetCause() == wire.KeyRefusal_FAILED:
			left, failure = rest, refusalError(refusal)
		default:
			if err := awaitTurn(ctx, refusal); err != nil {
				return nil, err
			}
		}
	}
	return nil, failure
}
