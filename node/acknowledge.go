package node

import (
	"errors"

	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/group"
)

var (
	errNameTaken  = errkind.With(ErrClosed, errors.New("the subscription was idle, and another has taken its durable name"))
	errNotDurable = errkind.Invalidf("only a durable subscription or a group takes acknowledgements")
	errNoGroup    = errkind.Invalidf("only a group takes an event back; subscribe with one, or give a durable name a limit on tries")
)

// Acknowledge lets a durable subscription's cursor pass a ticket from Next, and all before
// it. It gives ErrInvalid for a ticket that the subscription has not given out, and
// ErrClosed once that has ended; the option Acknowledged can then still use the ticket.
//
// In a group it covers that ticket alone, which may be any worker's.
func (s *Subscription) Acknowledge(ticket uint64) error {
	switch {
	case s.worker != nil:
		return s.worker.Ack(ticket)
	case s.durable != nil:
		return s.durable.Acknowledge(0, ticket)
	}
	return errNotDurable
}

// ackOne is called on nil for an event that has no ticket.
func (s *Subscription) ackOne(ticket uint64) error {
	switch {
	case s == nil:
		return nil
	case s.worker != nil:
		return s.worker.Ack(ticket)
	}
	return s.durable.Acknowledge(ticket, ticket)
}

// Nak is Event.Nak for the event or gap with a ticket. It does nothing once that try is over.
func (s *Subscription) Nak(ticket uint64) error {
	if s == nil || s.worker == nil {
		return errNoGroup
	}
	return s.worker.Nak(ticket)
}

// Park is for a worker that has passed an event on, and learns only much later that it has arrived.
// The event then stays with that worker without a time limit, until it is acknowledged. It no longer
// counts toward MaxUnacked or the lag, nor does it keep Until from ending the group. If the worker
// ends first, the event comes again, and has not used a try.
func (s *Subscription) Park(ticket uint64) error {
	if s.worker == nil {
		return errkind.Invalidf("only a group has a time limit, and so anything to park")
	}
	return s.worker.Park(ticket)
}

// AwaitsAcknowledgement reports whether Next is held up until something is acknowledged.
func (s *Subscription) AwaitsAcknowledgement() bool { return s.Waiting() == group.WaitingForAck }

// Waiting says what a durable subscription or a worker needs before it gets further events, in
// words that follow "waiting for". It is empty unless the subscription is at one of its limits.
func (s *Subscription) Waiting() string {
	switch {
	case s.worker != nil:
		return s.worker.Waiting()
	case s.durable != nil && s.durable.Claim.Cursor.Full():
		return group.WaitingForAck
	}
	return ""
}

// StartTicket returns the ticket that comes before a durable subscription's first; they count up
// by one from there. continues reports whether the option Acknowledged took effect. If the
// subscription is not durable, or is a worker, the ticket is 0.
func (s *Subscription) StartTicket() (ticket uint64, continues bool) {
	if s.durable == nil {
		return 0, false
	}
	return s.durable.Claim.StartTicket, s.durable.Claim.Continues
}

// SetIdle says whether a durable subscription is only being kept for a reader that may come
// back. While it is, another subscription or Forget can take its name, and it then ends
// with ErrClosed. SetIdle returns false if that has happened. It has no effect on a worker.
func (s *Subscription) SetIdle(idle bool) bool {
	switch {
	case s.durable == nil:
		return true
	case idle:
		return s.durable.Claim.SetIdle(func() { s.durable.End(errNameTaken) })
	default:
		return s.durable.Claim.SetIdle(nil)
	}
}
