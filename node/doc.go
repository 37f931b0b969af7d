// Package node runs a member of a Hedgerow network inside a Go program.
//
// [Open] joins the network, [Node.Subscribe] receives the events that match a
// filter, and [Node.Publish] sends them. All methods are safe for concurrent use.
//
// The node's HTTP API and its doctor are built on what this package exports, so a
// program can do all that they do. What [Node.Status], [Node.Topology] and
// [Node.Doctor] return is declared in package [report]:
//
//	go doc github.com/hedgerow-p2p/hedgerow/node/report Status
package node
