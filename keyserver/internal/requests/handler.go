// Package requests serves the protocols on which members ask for keys, and administrators send commands. It reads each
// request, has admission say who is asking, and passes the request to the part that answers that kind.
package requests

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/audiences"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/audit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/issuing"
)

const (
	// requestTimeout bounds the greeting and the reading of the request.
	requestTimeout = 10 * time.Second
	// answerTimeout bounds the wait for a worker, and then the write.
	answerTimeout = 30 * time.Second
)

// A Replica says why it may not issue keys at present, or returns nil if it may.
type Replica interface {
	CheckFit() error
}

// A Handler answers members' requests. Its fields must not change once it is in use, and it is then safe for
// concurrent use.
type Handler struct {
	// Self is the server's peer id, and Authority is the network's.
	Self      peer.ID
	Authority *cert.Authority
	Clock     clock.Clock

	Cache         *current.Cache
	Authenticator *admission.Authenticator
	Issuing       *issuing.Service
	Audiences     *audiences.Registry
	Auditor       *audit.Writer
	Monitor       *fault.Monitor
	Meters        Meters

	// Replica is nil on the primary. On a replica, ReadOnly is the error with which the database refuses a change.
	Replica  Replica
	ReadOnly error
}

// Serve handles one stream: a greeting, a request and its response.
func (h *Handler) Serve(ctx context.Context, stream network.Stream) error {
	if err := h.greet(stream, nil); err != nil {
		return err
	}
	var req wire.KeyRequest
	if err := wire.Read(stream, &req, wire.MaxKeyRequest); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer := h.answer
	if h.Replica != nil {
		answer = h.answerAsReplica
	}
	began := time.Now()
	resp, err := answer(ctx, stream.Conn(), &req)
	h.Meters.count(&req, err, time.Since(began))
	if err != nil {
		resp = &wire.KeyResponse{Refusal: h.Monitor.Refuse(err)}
	}
	if len(resp.GetReaders())+len(resp.GetWriters())+len(resp.GetAttributeKeys()) > 0 {
		h.Auditor.Flush(ctx) // The audit entry reaches the disk before the keys leave, so that a crash cannot lose it.
	}
	_ = stream.SetDeadline(time.Now().Add(answerTimeout))
	return wire.Write(stream, resp)
}

// greet shows who the server is, and gives the peer requestTimeout to reply.
func (h *Handler) greet(stream network.Stream, nonce []byte) error {
	_ = stream.SetDeadline(time.Now().Add(requestTimeout))
	p := h.Cache.Policy()
	return wire.Write(stream, &wire.KeyGreeting{
		Authority:  h.Authority.PublicKey(),
		Succession: h.Authority.Succession().Wire(),
		Statement:  h.Issuing.ServerStatement(h.Self, p),
		Now:        h.Clock.Now().UnixMilli(),
		Revision:   p.Revision,
		Nonce:      nonce,
	})
}

func (h *Handler) answer(ctx context.Context, conn network.Conn, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	if err := h.Cache.CheckAuthority(); err != nil {
		return nil, fault.Undecided(drops.Expired, "%v", err)
	}
	m, err := h.Authenticator.Identify(conn, req)
	if err != nil {
		return nil, err
	}
	// answerAsReplica has checked the peer on the connection, but a request for a passport is for another peer.
	bulletin := h.Cache.Bulletin()
	if at, revoked := bulletin.Revoked[m.Peer]; revoked && h.Replica != nil {
		return nil, fault.Denied(drops.NotMember, "%q was revoked at %s", m.Name, at.UTC().Format(time.RFC3339))
	}
	resp := &wire.KeyResponse{Bulletin: bulletin.Signed}
	switch {
	case req.GetMembership() != nil:
		resp.Membership = h.Issuing.Membership(m)
		resp.Membership.Allowances, err = h.Audiences.Register(m, req.GetMembership().GetAudienceKey())
	case req.GetAudience() != nil:
		resp.Audience, err = h.Audiences.Answer(m, req.GetAudience())
	case len(req.GetReader().GetEpochs())+len(req.GetWriter().GetEpochs()) > wire.MaxKeySlots:
		// The whole request is refused, because leaving some epochs out would tell the member that it cannot have them.
		err = fault.BadRequest(fmt.Errorf("a request may name %d epochs; ask for the rest in another", wire.MaxKeySlots))
	case req.GetErrand() != nil:
		resp.Passport, err = h.Issuing.Passport(m, req.GetErrand())
	case req.GetReader() != nil:
		resp.Readers, err = h.Issuing.ReaderKeys(ctx, m, req.GetReader())
	case req.GetWriter() != nil:
		resp.Writers, resp.Patterns, err = h.Issuing.WriterKeys(ctx, m, req.GetWriter())
	case req.GetAttribute().GetEpoch() != nil:
		resp.AttributeKeys, err = h.Issuing.AttributeKeys(ctx, m, req.GetAttribute().GetEpoch())
	case req.GetAttribute() != nil:
		resp.AttributePublic = h.Issuing.AttributePublic()
	default:
		err = fault.BadRequest(errors.New("the key server does not know this request; it may need an upgrade"))
	}
	return resp, err
}

// answerAsReplica answers as the primary would, but makes only one refusal final: that of a revoked member. A replica
// may not have heard of a member, a grant or a type yet, so it leaves every other refusal to the primary.
func (h *Handler) answerAsReplica(
	ctx context.Context, conn network.Conn, req *wire.KeyRequest,
) (*wire.KeyResponse, error) {
	if err := h.Replica.CheckFit(); err != nil {
		return nil, fault.Undecided(drops.Expired, "%v", err)
	}
	// Members may have brought a bulletin with a revocation that the replica's state does not have yet.
	if at, revoked := h.Cache.Bulletin().Revoked[conn.RemotePeer()]; revoked {
		return nil, fault.Denied(drops.NotMember,
			"this member was revoked at %s; ask for a new invite", at.UTC().Format(time.RFC3339))
	}
	resp, err := h.answer(ctx, conn, req)
	r, refused := errors.AsType[*fault.Refusal](err)
	switch {
	case errors.Is(err, h.ReadOnly):
		return nil, fault.Undecided(drops.NotPermitted,
			"a replica answers, but enrolment and other changes need the primary")
	case errors.Is(err, fault.ErrNotMember):
		return nil, fault.Undecided(r.Reason,
			"a replica answers, but has not heard of this member; the primary must decide")
	case refused && r.Cause != wire.KeyRefusal_BUSY:
		return nil, fault.Undecided(r.Reason, "the primary must decide; as far as a replica has heard, %s", r.Message)
	}
	return resp, err
}
