package node_test

import (
	"context"
	"errors"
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
	// The pause between attempts stops growing after 4 s, so a longer outage
	// would only repeat the last state of this one.
	const outage, allowed = 5 * time.Second, 15 * time.Second
	t.Parallel()
	s := newSite(t, longEpoch)
	config, lines := s.invite("alice", mayRead, mayWrite), make(logLines, 64)
	config.Log = slog.New(slog.NewTextHandler(lines, nil))

	ctx, opened := limited(t), make(chan error, 1)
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
}

func TestAnOpenThatIsGivenUpFreesTheFolderAndKeepsTheInvite(t *testing.T) {
	t.Parallel()
	s := newSite(t, longEpoch)
	config := s.invite("alice", mayRead)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := node.Open(ctx, config); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "key server") {
		t.Fatalf("got %v, want a deadline that names the key server", err)
	}
	s.start().open(config)
}

func TestNodesRestartWhileTheKeyServerIsDown(t *testing.T) {
	t.Parallel()
	s := newSite(t, longEpoch).start()
	reader, writer := s.invite("alice", mayRead), s.invite("bob", mayWrite)
	stayed := listen(t, s.open(s.invite("carol", mayRead)), levelsFrom(0, 4))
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
	t.Parallel()
	s := newSite(t, shortEpoch()).start()
	alice, pub := s.open(s.invite("alice", mayRead)), newSource(t, s.open(s.invite("bob", mayWrite)))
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
}
