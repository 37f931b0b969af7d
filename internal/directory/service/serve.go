package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxPuts fits all the records that a member may have, and a batch.
	maxPuts = directory.MaxRelayRootSlots + 1 + directory.MaxHeads + directory.MaxUnnumbered + maxBatch

	// Each member has a rate limit, its budget. A request costs 1, and so does each record
	// that it puts.
	budgetPerSecond = 256
	budgetBurst     = 2 * maxPuts
	// recordsPerUnit is how many records a member may read for a cost of 1.
	recordsPerUnit = 128
	// maxBudgetWait is the longest that an exchange is delayed for its budget. One that would
	// have to wait longer is dropped.
	maxBudgetWait = 2 * time.Second
	// maxBudgets bounds the budgets kept. The least recently used starts afresh.
	maxBudgets = 4096
)

func (s *Service) serve(stream network.Stream) {
	c := s.converse(stream)
	defer c.end()
	if err := s.answer(c, stream.Conn().RemotePeer()); err != nil {
		s.cfg.Drops.AddError(err)
		_ = stream.Reset()
	}
}

// answer stores a member's puts and only then reads the set for it.
func (s *Service) answer(c *conversation, from peer.ID) error {
	var request wire.SyncRequest
	if err := c.receive(&request, maxHeader); err != nil {
		return err
	}
	if request.GetPuts() > maxPuts {
		return drops.OverLimit
	}
	if err := s.charge(from, 1+int(request.GetPuts())); err != nil {
		return err
	}
	reply := &wire.SyncReply{Incarnation: s.incarnation}
	switch request.GetIncarnation() {
	case s.incarnation:
	case 0:
		request.Cursor = 0
	default:
		// We have restarted, and the member thinks that we still have its records. It is told
		// at once, without waiting for the warm-up, so that it can put them back in time.
		for range request.GetPuts() {
			if err := c.receive(new(wire.SignedRecord), wire.MaxRecord); err != nil {
				return err
			}
		}
		return c.send(reply, nil)
	}

	if request.GetTentative() {
		s.warmUp() // or the claim would miss rivals that are yet to be put back
	}
	feeds := false
	for i := range request.GetPuts() {
		signed := new(wire.SignedRecord)
		if err := c.receive(signed, wire.MaxRecord); err != nil {
			return err
		}
		r, err := s.verify(signed)
		if err == nil {
			feeds = feeds || r.Feed != nil
			err = s.take(r, from, &request)
		}
		switch {
		case err == nil, errors.Is(err, directory.ErrKnown):
		case errors.Is(err, ErrClosed):
			return err
		case errors.Is(err, errContested):
			reply.Contested = append(reply.Contested, i)
		case errors.Is(err, drops.Replayed):
			s.cfg.Drops.AddError(err) // the author will read the newer version
		default:
			s.cfg.Drops.AddError(err)
			reply.Error = fmt.Sprintf("%.300s", err)
		}
	}
	if feeds {
		// A relay that only stands in must not stop publishers because its disk is full.
		if err := s.save(false); err != nil && (s.cfg.Source || len(s.cfg.Bootstrap) == 0) {
			reply.Error = err.Error()
		}
	}
	if !s.warmUp() {
		return ErrClosed
	}
	records, cursor := s.since(request.GetCursor())
	if err := s.charge(from, len(records)/recordsPerUnit); err != nil {
		return err
	}
	reply.Records, reply.Cursor = uint32(len(records)), cursor
	return c.send(reply, records)
}

func (s *Service) take(r *directory.Record, from peer.ID, request *wire.SyncRequest) error {
	// Any member may put back a feed's record, which is still needed when its author has gone.
	// A root is of no use without its author.
	if r.Root != nil && r.Author.Peer != from {
		return fmt.Errorf("%w: only its author may put a root", drops.NotPermitted)
	}
	err := s.storeUnless(r, func(set *directory.Set) bool {
		return request.GetTentative() && set.Contested(r, request.GetCursor())
	})
	// The server gossips the record too, because it is connected to members that the author's
	// gossip would reach late or never. It does not during the warm-up, when members only put
	// back what everyone has.
	if err == nil && s.cfg.Env.Clock.Now().After(s.warmAt) {
		s.gossip(r)
	}
	return err
}

// warmUp waits for the end of the warm-up, and reports whether the service is still open.
func (s *Service) warmUp() bool { return s.pause(s.cfg.Env.Clock.Until(s.warmAt), nil) }

// charge slows a member down to its budget.
func (s *Service) charge(member peer.ID, cost int) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxBudgetWait)
	defer cancel()
	if cost > 0 && s.budget(member).WaitN(ctx, cost) != nil {
		return drops.RateLimited
	}
	return nil
}

func (s *Service) budget(member peer.ID) *rate.Limiter {
	if budget, ok := s.budgets.Get(member); ok {
		return budget
	}
	fresh := rate.NewLimiter(budgetPerSecond, budgetBurst)
	if raced, ok, _ := s.budgets.PeekOrAdd(member, fresh); ok {
		return raced
	}
	return fresh
}
