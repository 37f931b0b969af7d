package testnet

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

// A Grant is something that a member may do.
type Grant func(*keyserver.Grants)

// Subscribe lets a member read what the grants cover. Each is "TYPE" or
// "TYPE: FILTER".
func Subscribe(grants ...string) Grant {
	return func(g *keyserver.Grants) { g.Subscribe = append(g.Subscribe, grants...) }
}

// Publish lets a member publish what the grants cover. Each is "TYPE" or
// "TYPE: FILTER".
func Publish(grants ...string) Grant {
	return func(g *keyserver.Grants) { g.Publish = append(g.Publish, grants...) }
}

// Relay makes a member a relay, which forwards every type without reading it.
func Relay() Grant { return func(g *keyserver.Grants) { g.Relay = true } }

// Attr gives a member an identity attribute. A name may be given several values.
func Attr(name, value string) Grant {
	return func(g *keyserver.Grants) {
		if g.Attributes == nil {
			g.Attributes = map[string][]string{}
		}
		g.Attributes[name] = append(g.Attributes[name], value)
	}
}

// Until ends the grants that it is given with at a time.
func Until(end time.Time) Grant { return func(g *keyserver.Grants) { g.Until = end } }

// Replace puts the grants that it is given with in the place of those held. With
// [Network.Node] it revokes the name's node and enrols a new one.
func Replace() Grant { return func(g *keyserver.Grants) { g.Replace = true } }

func gather(grants []Grant) (all keyserver.Grants) {
	for _, grant := range grants {
		grant(&all)
	}
	return all
}
