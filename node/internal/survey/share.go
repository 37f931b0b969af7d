// Package survey draws the trees as one node sees them, and finds out who in them does not answer. An observer sees
// more, by asking each member that has opted in who its parents and children are.
package survey

import (
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// A member gives this many answers a second, to all observers together.
	answerRate  = 10
	answerBurst = 20
	// askTimeout bounds one question and its answer, with the dial.
	askTimeout = 3 * time.Second
)

// Answer tells observers, and nobody else, what seats returns. If seats is nil,
// it tells them only that the links are withheld.
func Answer(gate *p2p.Gate, counter *drops.Counter, seats func() []*wire.SharedSeat) {
	limiter := rate.NewLimiter(answerRate, answerBurst)
	answer := func(s network.Stream) error {
		switch asker := gate.Member(s.Conn().RemotePeer()); {
		case asker == nil || !asker.Observer:
			return drops.NotPermitted
		case !limiter.Allow():
			return drops.RateLimited
		}
		if err := s.SetDeadline(time.Now().Add(askTimeout)); err != nil {
			return err
		}
		if seats == nil {
			return wire.Write(s, &wire.SharedLinks{Withheld: true})
		}
		return wire.Write(s, fit(seats()))
	}
	gate.Host().SetStreamHandler(wire.SurveyProtocol, func(s network.Stream) {
		// Not a reset, which could overtake the greeting and be blamed on that.
		defer s.Close()
		counter.AddError(answer(s))
	})
}

// fit returns as many of the seats as a message can hold.
func fit(seats []*wire.SharedSeat) *wire.SharedLinks {
	partial := &wire.SharedLinks{Partial: true}
	size := proto.Size(partial)
	for i, seat := range seats {
		const tagSize = 1
		size += tagSize + protowire.SizeBytes(proto.Size(seat))
		if size > wire.MaxSharedLinks {
			partial.Seats = seats[:i]
			return partial
		}
	}
	return &wire.SharedLinks{Seats: seats}
}
