package keyserver

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	requestTimeout = 10 * time.Second
	// answerTimeout bounds the wait for a worker, and then the write.
	answerTimeout = 30 * time.Second
)

// A refusal is an error that is safe to tell the peer that asked.
type refusal struct {
	cause      wire.KeyRefusal_Cause
	reason     drops.Reason
	message    string
	retryAfter time.Duration
}

func (r *refusal) Error() string { return r.message }

func denied(reason drops.Reason, format string, args ...any) error {
	return &refusal{cause: wire.KeyRefusal_DENIED, reason: reason, message: fmt.Sprintf(format, args...)}
}

func badRequest(err error) error {
	return &refusal{cause: wire.KeyRefusal_INVALID, reason: drops.Malformed, message: err.Error()}
}

func busy(retryAfter time.Duration) error {
	return &refusal{
		cause:      wire.KeyRefusal_BUSY,
		reason:     drops.RateLimited,
		message:    "the key server has had too many requests",
		retryAfter: retryAfter,
	}
}

// handler lets Close wait for a stream, and contains a panic.
func (s *Server) handler(serve func(network.Stream) error) network.StreamHandler {
	return func(stream network.Stream) {
		if !s.enter() {
			_ = stream.Reset()
			return
		}
		defer s.handlers.Done()
		defer func() {
			if cause := recover(); cause != nil {
				s.log.Error("a request panicked", "protocol", stream.Protocol(), "cause", cause, "stack", string(debug.Stack()))
				_ = stream.Reset()
			}
		}()
		if err := serve(stream); err != nil {
			s.drops.AddError(err)
			_ = stream.Reset()
			return
		}
		_ = stream.Close()
	}
}

// exchange handles one stream: a greeting, a request and its response.
func (s *Server) exchange(stream network.Stream) error {
	_ = stream.SetDeadline(time.Now().Add(requestTimeout))
	err := wire.Write(stream, &wire.KeyGreeting{
		Authority: s.issuer.Authority().PublicKey(),
		Statement: s.ownStatement(),
		Now:       s.now().UnixMilli(),
		Revision:  s.policy.Load().Revision,
	})
	if err != nil {
		return err
	}
	var req wire.KeyRequest
	if err := wire.Read(stream, &req, wire.MaxKeyRequest); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(s.running, answerTimeout)
	defer cancel()
	began := time.Now()
	resp, err := s.answerAs(ctx, stream.Conn(), &req)
	s.meters.count(&req, err, began)
	if err != nil {
		resp = &wire.KeyResponse{Refusal: s.refuse(err)}
	}
	if len(resp.GetReaders())+len(resp.GetWriters())+len(resp.GetAttributeKeys()) > 0 {
		s.issues.flush(ctx) // The audit entry goes first, so that a crash cannot lose it.
	}
	_ = stream.SetDeadline(time.Now().Add(answerTimeout))
	return wire.Write(stream, resp)
}

func (s *Server) answer(ctx context.Context, conn network.Conn, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	m, err := s.identifyAsker(conn, req)
	if err != nil {
		return nil, err
	}
	// A replica's bulletin may be ahead of its state, and m may have sent a courier.
	news := s.news.Load()
	if at, revoked := news.Revoked[m.Peer]; revoked && s.isReplica() {
		return nil, denied(drops.NotMember, "%q was revoked at %s", m.Name, at.UTC().Format(time.RFC3339))
	}
	resp := &wire.KeyResponse{Bulletin: news.Signed}
	switch {
	case req.GetMembership() != nil:
		resp.Membership = s.membership(m)
		resp.Membership.Allowances, err = s.registerAudienceKey(m, req.GetMembership().GetAudienceKey())
	case req.GetAudience() != nil:
		resp.Audience, err = s.answerAudience(m, req.GetAudience())
	case len(req.GetReader().GetEpochs())+len(req.GetWriter().GetEpochs()) > wire.MaxKeySlots:
		// Leaving some out would look like a refusal of those.
		err = badRequest(fmt.Errorf("a request may name %d epochs; ask for the rest in another", wire.MaxKeySlots))
	case req.GetErrand() != nil:
		resp.Passport, err = s.passport(m, req.GetErrand())
	case req.GetReader() != nil:
		resp.Readers, err = s.readerKeys(ctx, m, req.GetReader())
	case req.GetAttribute() != nil:
		err = s.attributeKeys(ctx, m, req.GetAttribute(), resp)
	case req.GetWriter() != nil:
		resp.Writers, err = s.writerKeys(ctx, m, req.GetWriter())
	default:
		err = badRequest(errors.New("the key server does not know this request; it may need an upgrade"))
	}
	s.noteIssue(m, req, resp)
	return resp, err
}

// refuse counts a refusal. The cause of any other error stays in the log.
func (s *Server) refuse(err error) *wire.KeyRefusal {
	var r *refusal
	if !errors.As(err, &r) {
		s.logFailure(err)
		return &wire.KeyRefusal{Cause: wire.KeyRefusal_FAILED, Message: "the key server has a fault; its log names it"}
	}
	s.drops.Add(r.reason)
	told := &wire.KeyRefusal{Cause: r.cause, Message: strings.ToValidUTF8(r.message, "?")}
	if r.cause == wire.KeyRefusal_BUSY {
		told.RetryAfterMs = uint32(r.retryAfter.Milliseconds()) + 1 // rounded up
	}
	return told
}
