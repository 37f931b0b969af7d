package requests

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"golang.org/x/sync/semaphore"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// transferTimeout bounds the reading of an administrator's command, and the writing of its result.
const transferTimeout = 2 * time.Minute

// Commands run what administrators ask for.
type Commands interface {
	// Run returns a command's result, in JSON. Its errors are told to the administrator if they are refusals or wrap
	// fault.ErrInvalid.
	Run(administrator *policy.Member, command *wire.AdminCommand) ([]byte, error)
}

// An AdminHandler serves administrators. It is safe for concurrent use.
type AdminHandler struct {
	keys     *Handler
	commands Commands
	// turns bounds the memory that large commands and results take.
	turns *semaphore.Weighted
}

// MaxCommands are read or run at once.
const MaxCommands = 8

// NewAdminHandler returns a handler that greets and identifies as keys does.
func NewAdminHandler(keys *Handler, commands Commands) *AdminHandler {
	return &AdminHandler{keys: keys, commands: commands, turns: semaphore.NewWeighted(MaxCommands)}
}

// Serve handles one stream: a greeting, a login and a command, each of the last two with its reply. A command may be
// large, so it is read only once its sender is known to be an administrator.
func (h *AdminHandler) Serve(ctx context.Context, stream network.Stream) error {
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	nonce := []byte(rand.Text())
	if err := h.keys.greet(stream, nonce); err != nil {
		return err
	}
	var login wire.Signed
	if err := wire.Read(stream, &login, wire.MaxKeyRequest); err != nil {
		return err
	}
	administrator, err := h.identify(stream.Conn(), &login, nonce)
	if err == nil && !h.turns.TryAcquire(1) {
		err = fault.Busy(time.Second / 10)
	}
	if err != nil {
		return h.reply(stream, nil, err)
	}
	defer h.turns.Release(1)
	if err := h.reply(stream, nil, nil); err != nil {
		return err
	}
	var command wire.AdminCommand
	if err := wire.Read(stream, &command, wire.MaxAdminCommand); err != nil {
		return err
	}
	result, err := h.commands.Run(administrator, &command)
	if r, refused := errors.AsType[*fault.Refusal](err); refused && r.Cause == wire.KeyRefusal_DENIED {
		h.keys.Auditor.Record("refuse", administrator, fmt.Sprintf("%.64s: %.256s", command.GetName(), r.Message))
		h.keys.Auditor.Flush(ctx)
	}
	return h.reply(stream, result, err)
}

func (h *AdminHandler) identify(conn network.Conn, login *wire.Signed, nonce []byte) (*policy.Member, error) {
	if h.keys.Replica != nil {
		return nil, fault.Undecided(drops.NotPermitted, "a replica answers, but only the primary takes commands")
	}
	m, err := h.keys.Authenticator.IdentifyAdmin(conn, login, nonce)
	if err != nil {
		return nil, err
	}
	_, err = m.AdminScope(m.Peer)
	return m.Member, err
}

func (h *AdminHandler) reply(stream network.Stream, result []byte, err error) error {
	if errors.Is(err, fault.ErrInvalid) {
		err = fault.BadRequest(err)
	}
	reply := &wire.AdminReply{Result: result}
	if err != nil {
		reply = &wire.AdminReply{Refusal: h.keys.Monitor.Refuse(err)}
	}
	_ = stream.SetDeadline(time.Now().Add(transferTimeout))
	return wire.Write(stream, reply)
}
