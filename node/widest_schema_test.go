package node_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/fixture"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

// The widest schema has the most types, attributes and trees that one may have,
// under the longest names.
const widestTypes, widestAttributes = 64, 16

func widestType(i int) string { return fmt.Sprintf("t%063d", i) }

func widestSchema() string {
	var schema strings.Builder
	for i := range widestTypes {
		fmt.Fprintf(&schema, "[types.%s.attributes]\n", widestType(i))
		for j := range widestAttributes {
			fmt.Fprintf(&schema, "a%d = { type = \"string\", match = [\"prefix\", \"suffix\"], depth = 16 }\n", j)
		}
	}
	return schema.String()
}

func TestSlowARelayServesTheWidestSchema(t *testing.T) {
	fixture.Slow(t, "the keys of 2,112 seats")
	t.Parallel()
	s, typ := realSite(t, widestSchema()), widestType(widestTypes-1)
	relay := s.join("relay", testnet.Relay(), testnet.Subscribe(typ))
	if seats := len(relay.Status().Seats); seats != widestTypes*(widestAttributes*2+1) {
		t.Fatalf("the relay has %d seats", seats)
	}
	alice := s.join("alice", testnet.Subscribe(typ))
	var subscriptions []*node.Subscription
	// The relay has room left for a subscription of its own.
	for _, n := range []*node.Node{relay, alice} {
		subscription, err := n.Subscribe(limited(t), typ, `a15 ends_with "p"`)
		check(t, err)
		subscriptions = append(subscriptions, subscription)
	}

	values := map[string]string{}
	for j := range widestAttributes {
		values[fmt.Sprint("a", j)] = "abcdefghijklmnop"
	}
	payload, err := json.Marshal(values)
	check(t, err)
	bob := s.join("bob", testnet.Publish(typ))
	check(t, bob.Publish(limited(t), typ, node.Event{Payload: payload}))
	check(t, bob.Flush(limited(t), node.RequireStored()))
	for _, subscription := range subscriptions {
		for event, err := range subscription.Events(limited(t)) {
			check(t, err)
			if string(event.Payload) != string(payload) {
				t.Fatalf("got %s", event.Payload)
			}
			break
		}
	}
}
