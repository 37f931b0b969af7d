package nat

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// Each member has a rate limit, its budget. A request costs 1 and a dial-back
	// costs dialBackCost, so after a burst of 8 dial-backs a member gets one in 4 s.
	reachRate    = 32
	reachBurst   = 1024
	dialBackCost = 128
	// maxBudgets bounds the budgets that are remembered. Past it the one that has been
	// idle longest is forgotten, and so starts full again.
	maxBudgets = 16384
)

// A responder answers the reach protocol.
type responder struct {
	gate  *p2p.Gate
	drops *drops.Counter
	// isWitness is set if it answers all requests, and not only those to call back.
	isWitness bool
	budgets   *lru.Cache[peer.ID, *rate.Limiter]
	dialler   *backDialler

	ctx    context.Context // ends at close
	cancel context.CancelFunc
}

func startResponder(e env.Env, g *p2p.Gate, d *drops.Counter, isWitness bool) *responder {
	budgets, _ := lru.New[peer.ID, *rate.Limiter](maxBudgets) // It fails only for a size below 1.
	r := &responder{gate: g, drops: d, isWitness: isWitness, budgets: budgets, dialler: newBackDialler(e)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	g.Host().SetStreamHandler(wire.ReachProtocol, r.serve)
	return r
}

func (r *responder) close() {
	r.gate.Host().RemoveStreamHandler(wire.ReachProtocol)
	r.cancel()
}

func (r *responder) serve(s network.Stream) {
	if err := r.readAndAnswer(s); err != nil {
		r.drops.AddError(err)
		_ = s.Reset()
		return
	}
	_ = s.Close()
}

func (r *responder) readAndAnswer(s network.Stream) error {
	ctx, cancel := context.WithTimeout(r.ctx, p2p.ReachTimeout)
	defer cancel()
	_ = s.SetDeadline(time.Now().Add(p2p.ReachTimeout)) // A broken stream fails the read.
	var request wire.ReachRequest
	if err := wire.Read(s, &request, wire.MaxReach); err != nil {
		return err
	}
	reply, err := r.answer(ctx, s.Conn(), &request)
	if err != nil {
		return err
	}
	return wire.Write(s, reply)
}

func (r *responder) answer(ctx context.Context, conn network.Conn, request *wire.ReachRequest) (*wire.ReachReply, error) {
	from, caller := r.gate.Member(conn.RemotePeer()), request.GetCallFrom()
	switch {
	case from == nil, caller == nil && !r.isWitness, caller != nil && !p2p.IsWitness(from):
		return nil, drops.NotPermitted
	case p2p.IsCircuit(conn.RemoteMultiaddr()):
		// The address that we would observe, or dial back, is the relay's.
		return nil, drops.NotPermitted
	case !r.charge(from.Peer, request):
		return nil, drops.RateLimited
	case caller != nil:
		return &wire.ReachReply{}, r.callBack(ctx, caller)
	case request.GetCall() != nil:
		return r.passOnCall(ctx, from.Peer, peer.ID(request.GetCall())), nil
	case request.GetDialBack() != nil:
		return r.dialler.dialBack(ctx, conn, request.GetDialBack())
	}
	reply := &wire.ReachReply{Observed: conn.RemoteMultiaddr().Bytes()}
	for _, relay := range r.gate.ConnectedMembers(isRelay, maxRelays) {
		reply.Relays = append(reply.Relays, r.contactOf(relay.Peer))
	}
	return reply, nil
}

// callBack dials a member that wants a connection and cannot dial this one.
func (r *responder) callBack(ctx context.Context, caller *wire.Contact) error {
	id := peer.ID(caller.GetPeer())
	r.gate.Learn(id, caller.GetSigned())
	return p2p.DialDirect(ctx, r.gate.BareHost(), peer.AddrInfo{ID: id})
}

// passOnCall asks a member that cannot be dialled to call another back.
func (r *responder) passOnCall(ctx context.Context, from, to peer.ID) *wire.ReachReply {
	request := &wire.ReachRequest{Ask: &wire.ReachRequest_CallFrom{CallFrom: r.contactOf(from)}}
	_, err := r.gate.AskReach(ctx, to, request)
	return &wire.ReachReply{Unreachable: err != nil}
}

func (r *responder) contactOf(p peer.ID) *wire.Contact {
	return &wire.Contact{Peer: []byte(p), Signed: r.gate.ContactOf(p)}
}

// charge takes a request's cost from a member's budget, and reports whether it was there.
func (r *responder) charge(p peer.ID, request *wire.ReachRequest) bool {
	r.budgets.ContainsOrAdd(p, rate.NewLimiter(reachRate, reachBurst))
	budget, ok := r.budgets.Get(p)
	cost := 1
	if request.GetDialBack() != nil {
		cost = dialBackCost
	}
	return ok && budget.AllowN(time.Now(), cost)
}
