package node_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

// A key server, a subscriber and a publisher, all in one program.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "hedgerow"))
	defer os.RemoveAll(dir)

	serverDir := filepath.Join(dir, "keyserver")
	ensure(keyserver.Init(serverDir, keyserver.InitOptions{Schema: quakesSchema}))
	server := must(keyserver.Start(ctx, keyserver.Config{Dir: serverDir}))
	defer server.Close()
	admin := must(keyserver.OpenAdmin(serverDir))

	invite := must(admin.Invite("alice", keyserver.Grants{Subscribe: []string{"quakes"}}, 0))
	alice := must(node.Open(ctx, node.Config{Dir: filepath.Join(dir, "alice"), Invite: invite}))
	defer alice.Close()
	sub := must(alice.Subscribe(ctx, "quakes", "mag >= 4.5"))

	invite = must(admin.Invite("bob", keyserver.Grants{Publish: []string{"quakes"}}, 0))
	bob := must(node.Open(ctx, node.Config{Dir: filepath.Join(dir, "bob"), Invite: invite}))
	defer bob.Close()
	ensure(bob.Publish(ctx, "quakes", node.Event{Payload: []byte(`{"mag": 1.2, "place": "Anza"}`)}))
	ensure(bob.Publish(ctx, "quakes", node.Event{Payload: []byte(`{"mag": 6.1, "place": "Adak"}`)}))
	ensure(bob.Flush(ctx))

	for event, err := range sub.Events(ctx) {
		ensure(err)
		fmt.Printf("%s sent %s\n", event.Publisher, event.Payload)
		break
	}
	// Output: bob sent {"mag": 6.1, "place": "Adak"}
}

func ExampleNode_Subscribe() {
	ctx := context.Background()
	n, stop := openMember(keyserver.Grants{Subscribe: []string{"quakes: mag >= 4.5"}})
	defer stop()

	sub := must(n.Subscribe(ctx, "quakes", "mag >= 2"))
	defer sub.Close()
	fmt.Println("narrowed to:", sub.NarrowedTo())

	_, err := n.Subscribe(ctx, "quakes", "mag < 2")
	fmt.Println("denied:", errors.Is(err, node.ErrDenied))
	// Output:
	// narrowed to: mag >= 4.5
	// denied: true
}

func ExampleNode_Publish() {
	ctx := context.Background()
	n, stop := openMember(keyserver.Grants{Publish: []string{"quakes"}})
	defer stop()

	for _, mag := range []any{5.5, "strong"} {
		err := n.Publish(ctx, "quakes", node.Event{Attrs: map[string]any{"mag": mag}, Payload: []byte("any bytes")})
		if refused, ok := errors.AsType[*node.EventError](err); ok {
			fmt.Println(mag, "is refused for", refused.Field)
			continue
		}
		ensure(err)
	}
	ensure(n.Flush(ctx))
	// Output: strong is refused for mag
}

func ExampleSubscription_Events() {
	ctx := context.Background()
	n, stop := openMember(keyserver.Grants{Publish: []string{"quakes"}, Subscribe: []string{"quakes"}})
	defer stop()
	sub := must(n.Subscribe(ctx, "quakes", ""))
	for _, mag := range []float64{2.5, 7} {
		ensure(n.Publish(ctx, "quakes", node.Event{Attrs: map[string]any{"mag": mag}}))
	}

	for event, err := range sub.Events(ctx) {
		if gap, ok := errors.AsType[*node.GapError](err); ok {
			fmt.Println("missed", gap.First, "to", gap.Last)
			continue
		}
		ensure(err)
		fmt.Println(event.Seq, event.Attrs["mag"])
		if event.Seq == 2 {
			ensure(sub.Close())
		}
	}
	// Output:
	// 1 2.5
	// 2 7
}

// A subscription with a start and an end reads the past, and then its loop ends.
func ExampleUntil() {
	ctx := context.Background()
	n, stop := openMember(keyserver.Grants{Publish: []string{"quakes"}, Subscribe: []string{"quakes"}})
	defer stop()
	for _, mag := range []float64{2.5, 7} {
		ensure(n.Publish(ctx, "quakes", node.Event{Attrs: map[string]any{"mag": mag}}))
	}
	ensure(n.Flush(ctx))

	caughtUp := node.OnCaughtUp(func() { fmt.Println("caught up") })
	sub := must(n.Subscribe(ctx, "quakes", "", node.SinceAll(), node.Until(time.Now()), caughtUp))
	defer sub.Close()
	for event, err := range sub.Events(ctx) {
		ensure(err)
		fmt.Println(event.Attrs["mag"])
	}
	// Output:
	// 2.5
	// 7
	// caught up
}

// A program that passes events on acknowledges each once it has arrived. The durable name's
// next subscription starts with the first that was not acknowledged.
func ExampleSubscription_Next() {
	ctx := context.Background()
	n, stop := openMember(keyserver.Grants{Publish: []string{"quakes"}, Subscribe: []string{"quakes"}})
	defer stop()
	sub := must(n.Subscribe(ctx, "quakes", "", node.Durable("archive")))
	for _, mag := range []float64{2.5, 7} {
		ensure(n.Publish(ctx, "quakes", node.Event{Attrs: map[string]any{"mag": mag}}))
	}

	first, second := must(sub.Next(ctx)), must(sub.Next(ctx))
	fmt.Println("passed on:", first.Attrs["mag"], "and", second.Attrs["mag"])
	// Only the first is known to have arrived when the program stops.
	ensure(sub.Acknowledge(first.Ticket))
	ensure(sub.Close())

	sub = must(n.Subscribe(ctx, "quakes", "", node.Durable("archive")))
	defer sub.Close()
	fmt.Println("again:", must(sub.Next(ctx)).Attrs["mag"])
	// Output:
	// passed on: 2.5 and 7
	// again: 7
}

// A server gives each of its clients a Publisher, so that it can tell each how its events fared.
func ExampleNode_Publisher() {
	ctx := context.Background()
	n, stop := openMember(keyserver.Grants{Publish: []string{"quakes"}, Subscribe: []string{"quakes"}})
	defer stop()
	sub := must(n.Subscribe(ctx, "quakes", ""))
	defer sub.Close()

	p := must(n.Publisher(ctx, "quakes"))
	ensure(p.Publish(ctx, node.Event{Payload: []byte(`{"mag": 6.1, "place": "Adak"}`)}))
	result := must(p.Flush(ctx))
	fmt.Println("roots that have it:", result.Roots)
	fmt.Println("roots that stalled:", len(result.Stalled))
	// Output:
	// roots that have it: 1
	// roots that stalled: 0
}

const quakesSchema = `[types.quakes.attributes]
mag = { type = "number", min = -2, max = 10, step = 0.5 }`

// openMember starts a network of one member.
func openMember(grants keyserver.Grants) (n *node.Node, stop func()) {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "hedgerow"))
	serverDir := filepath.Join(dir, "keyserver")
	ensure(keyserver.Init(serverDir, keyserver.InitOptions{Schema: quakesSchema}))
	server := must(keyserver.Start(ctx, keyserver.Config{Dir: serverDir}))
	invite := must(must(keyserver.OpenAdmin(serverDir)).Invite("alice", grants, 0))
	n = must(node.Open(ctx, node.Config{Dir: filepath.Join(dir, "alice"), Invite: invite}))
	return n, func() { ensure(errors.Join(n.Close(), server.Close(), os.RemoveAll(dir))) }
}

func must[T any](value T, err error) T {
	ensure(err)
	return value
}

func ensure(err error) {
	if err != nil {
		log.Panic(err)
	}
}
