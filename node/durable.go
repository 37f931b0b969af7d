package node

import (
	"context"
	"iter"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A DeadLetter is an event, or else a gap, that has used up its tries in a group. The node keeps it encrypted, however
// old it gets, until it is retried or discarded.
type DeadLetter struct {
	// ID tells it from the other dead letters of its name.
	ID    uint64
	Event Event
	Gap   *GapError
	Tries int
	Died  time.Time
	// Reason says how the last try ended: "nak", "ack_wait", "worker_gone" or "node_stopped".
	Reason string
}

// Forget deletes the cursor and the dead letters of a durable name, so that its next use starts
// afresh. It gives ErrInUse while a subscription has the name, and ErrUnknownName
// if there is no such name. Status lists them.
func (n *Node) Forget(ctx context.Context, name string) error { return n.asMember().Forget(ctx, name) }

// DeadLetters yields those of a durable name, oldest first. An error, such as ErrUnknownName, ends them.
func (n *Node) DeadLetters(name string) iter.Seq2[DeadLetter, error] {
	return n.asMember().DeadLetters(name)
}

// RetryDeadLetters gives dead letters all their tries again, now or when the name next has a worker. Without ids it takes
// all. It returns how many they were. If one of the ids is unknown, it gives ErrInvalid and changes nothing.
func (n *Node) RetryDeadLetters(name string, ids ...uint64) (int, error) {
	return n.asMember().RetryDeadLetters(name, ids...)
}

// DiscardDeadLetters is like RetryDeadLetters, but deletes them for good.
func (n *Node) DiscardDeadLetters(name string, ids ...uint64) (int, error) {
	return n.asMember().DiscardDeadLetters(name, ids...)
}

// Forget is Node.Forget.
func (s *Session) Forget(ctx context.Context, name string) error {
	stored, err := s.token.StoredName(name)
	if err != nil {
		return err
	}
	return s.node.durableNames.Forget(ctx, stored)
}

// DeadLetters is Node.DeadLetters.
func (s *Session) DeadLetters(name string) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		stored, err := s.readableName(name)
		if err != nil {
			yield(DeadLetter{}, err)
			return
		}
		for held, err := range s.node.groups.DeadLetters(stored) {
			if err == nil {
				err = s.token.Err()
			}
			if err != nil {
				yield(DeadLetter{}, err)
				return
			}
			if !yield(deadLetterOf(held), nil) {
				return
			}
		}
	}
}

func deadLetterOf(held store.Held) DeadLetter {
	letter := DeadLetter{ID: held.ID, Tries: held.Tries, Died: held.Died, Reason: held.Reason}
	if held.Gap != nil {
		letter.Gap = gapOf(&held.Message)
	} else {
		letter.Event = eventOf(&held.Message)
	}
	return letter
}

// RetryDeadLetters is Node.RetryDeadLetters.
func (s *Session) RetryDeadLetters(name string, ids ...uint64) (int, error) {
	stored, err := s.readableName(name)
	if err != nil {
		return 0, err
	}
	return s.node.groups.Retry(stored, ids)
}

// DiscardDeadLetters is Node.DiscardDeadLetters.
func (s *Session) DiscardDeadLetters(name string, ids ...uint64) (int, error) {
	stored, err := s.readableName(name)
	if err != nil {
		return 0, err
	}
	return s.node.groups.Discard(stored, ids)
}

// readableName returns the stored name of one that exists, and whose events the session may read. It may have been made
// under an earlier token with the same name and wider grants.
func (s *Session) readableName(name string) (string, error) {
	stored, err := s.token.StoredName(name)
	if err != nil {
		return "", err
	}
	cursor, err := s.node.durableNames.Cursor(stored)
	if err != nil || s.token == nil {
		return stored, err
	}
	refusal := errkind.Deniedf("the durable name %q has events outside the token's grant; ask the node's owner", name)
	space, err := s.node.membership.Current().Space(cursor.Type)
	if err != nil {
		return "", refusal
	}
	f, err := filter.Parse(space.Type, cursor.Filter)
	if err != nil {
		return "", refusal
	}
	if narrowedTo, err := s.token.Narrow(space.Type, f); err != nil || narrowedTo != "" {
		return "", refusal
	}
	return stored, nil
}

func (s *Session) durableStatus() (own []report.DurableStatus) {
	for _, stored := range s.node.durableNames.List() {
		if name, visible := s.token.OwnName(stored); visible {
			status := s.node.durableNames.Status(stored)
			s.node.groups.Describe(&status)
			status.Name = name
			own = append(own, status)
		}
	}
	return own
}
