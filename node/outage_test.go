package node_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node"
)

// logLines passes on what a node logs, and drops what nobody waits for.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestANodeJoinsSoonAfterItsKeyServerStarts(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		const outage, allowed = 10 * time.Minute, 15 * time.Second
		s.stop()
		config, lines := s.invite("alice", mayRead, mayWrite), make(logLines, 64)
		config.Log = slog.New(slog.NewTextHandler(lines, nil))

		ctx, cancel := context.WithTimeout(t.Context(), outage+patience)
		defer cancel()
		opened := make(chan error, 1)
		var alice *node.Node
		go func() {
			var err error
			alice, err = node.Open(ctx, config)
			opened <- err
		}()
		for over, said := time.After(outage), false; over != nil || !said; {
			select {
			case line := <-lines:
				said = said || strings.Contains(line, "waiting for the key server")
			case <-over:
				over = nil
			case err := <-opened:
				t.Fatalf("Open ended during the outage: %v", err)
			}
		}
		s.start()
		started := time.Now()
		check(t, <-opened)
		defer alice.Close()
		if took := time.Since(started); took > allowed {
			t.Errorf("joining took %v", took)
		}
		listen(t, alice, everything).gets(newSource(t, alice).finish())
	})
}

func TestAnOpenThatIsGivenUpFreesTheFolderAndKeepsTheInvite(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		s.stop()
		config := s.invite("alice", mayRead)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := node.Open(ctx, config)
		wantError(t, err, context.DeadlineExceeded, "key server")
		s.start().open(config)
	})
}

// This test runs on real sockets, where a dial to a peer that has gone is refused at once.
func TestNodesRestartWhileTheKeyServerIsDown(t *testing.T) {
	t.Parallel()
	s := realSite(t, smallSchema)
	reader, writer := s.invite("alice", mayRead), s.invite("bob", mayWrite)
	stayed := listen(t, s.join("carol", mayRead), levelsFrom(0, 4))
	alice, pub := s.open(reader), newSource(t, s.open(writer))
	listen(t, alice, levelsFrom(0, 2)).gets(pub.finish())
	check(t, alice.Close())
	check(t, pub.node.Close())
	s.stop()

	// Both come back on new ports, and only carol is where she was.
	reader.Invite, writer.Invite = "", ""
	alice, pub.node = s.open(reader), s.open(writer)
	restarted, earlier := listen(t, alice, levelsFrom(0, 2)), len(pub.sent)
	sent := pub.finish()
	restarted.getsInOrder(sent[earlier:])
	stayed.getsInOrder(sent)

	// No keys were saved for this filter.
	ctx, cancel := context.WithCancelCause(limited(t))
	_, err := alice.Subscribe(ctx, readings, "level >= 4", node.OnWait(func(what string) {
		cancel(fmt.Errorf("told of %s", what))
	}))
	if err == nil || !strings.Contains(err.Error(), "told of the key server") {
		t.Errorf("got %v, want to be told of the key server", err)
	}
}

func TestDeliveryResumesAfterTheKeysRanOut(t *testing.T) {
	simulateWith(t, shortEpochs, func(t *testing.T, s *site) {
		alice, pub := s.join("alice", mayRead), newSource(t, s.join("bob", mayWrite))
		sub := listen(t, alice, levelsFrom(0, 4))
		sub.gets(pub.finish())
		s.stop()
		eventually(t, func() error {
			if status := alice.Status(); time.Since(status.KeysUntil) < time.Second || len(status.Waiting) == 0 {
				return fmt.Errorf("alice does not say that she waits: %+v", status)
			}
			return nil
		})
		s.start()
		sub.getsInOrder(pub.finish())
	})
}
