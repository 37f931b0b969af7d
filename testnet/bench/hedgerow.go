package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node"
)

const schemaTOML = `
[types.numbers.attributes]
a = { type = "integer", min = 0, max = 255 }
b = { type = "integer", min = 0, max = 255 }
c = { type = "integer", min = 0, max = 255 }

[types.strings.attributes]
a = { type = "integer", min = 0, max = 255 }
b = { type = "integer", min = 0, max = 255 }
c = { type = "string" }
`

// everything matches every event, yet needs a key in each attribute.
const everything = "a < 128 and b < 128 and c < 128"

var warnings = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))

// A network is a key server, which adds nodes with their default settings.
type network struct {
	dir     string
	admin   *keyserver.Admin
	members int
}

func startNetwork(ctx context.Context, dir string) (*network, error) {
	keys := filepath.Join(dir, "keyserver")
	if err := keyserver.Init(keys, keyserver.InitOptions{Schema: schemaTOML}); err != nil {
		return nil, err
	}
	if _, err := keyserver.Start(ctx, keyserver.Config{Dir: keys, Log: warnings}); err != nil {
		return nil, err
	}
	admin, err := keyserver.OpenAdmin(keys)
	return &network{dir: dir, admin: admin}, err
}

func (net *network) add(ctx context.Context, typ string) (*node.Node, error) {
	net.members++
	name := "member-" + strconv.Itoa(net.members)
	invite, err := net.admin.Invite(name, keyserver.Grants{Publish: []string{typ}, Subscribe: []string{typ}}, time.Hour)
	if err != nil {
		return nil, err
	}
	return node.Open(ctx, node.Config{Dir: filepath.Join(net.dir, name), Invite: invite, Log: warnings})
}

func startHedgerow(ctx context.Context, dir string, s shape, deliver deliverFunc) (publishers []publishFunc, err error) {
	net, err := startNetwork(ctx, dir)
	if err != nil {
		return nil, err
	}
	typ, filter := "numbers", everything
	if s.strings > 0 {
		typ, filter = "strings", "a < 128 and b < 128"
	}
	var n *node.Node
	for i := range s.subscribers {
		if i == 0 || !s.oneNode {
			n, err = net.add(ctx, typ)
			if err != nil {
				return nil, err
			}
		}
		if s.values > 0 {
			filter = fmt.Sprintf("a = %d", i%s.values)
		}
		sub, err := n.Subscribe(ctx, typ, filter)
		if err != nil {
			return nil, err
		}
		go func() {
			for event, err := range sub.Events(ctx) {
				deliver(i, event.Payload, err)
			}
		}()
	}
	for range max(s.publishers, 1) {
		n, err := net.add(ctx, typ)
		if err != nil {
			return nil, err
		}
		publishers = append(publishers, func(_ int, event []byte) error { return n.Publish(ctx, typ, node.Event{Payload: event}) })
	}
	return publishers, nil
}
