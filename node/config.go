package node

import (
	"log/slog"

	"github.com/libp2p/go-libp2p/core/host"

	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// Config says how to run a node. Addresses are host:port or multiaddresses.
type Config struct {
	// Dir holds the node's identity and keys. It is made if it does not exist,
	// and only one node may use it at a time.
	Dir string
	// Invite is the token from the key server's administrator. A node that has
	// joined needs none, and ignores one of its own network.
	Invite string
	// Partner and Home take the place of an invite for a member of a network that
	// this one trusts. Partner is this network's partner token, and Home the
	// member's folder in its own, where a node may be running. Dir gets a copy of
	// the identity, and once it has joined needs neither.
	Partner, Home string
	// Bootstrap lists members to ask for the directory, beside the key server.
	Bootstrap []string
	// Listen defaults to a free port on loopback, or on all interfaces if a
	// bootstrap or announced address is not loopback.
	Listen []string
	// Announce, if set, is what others dial in place of the Listen addresses.
	// Without Listen, the node listens on the port of the first.
	Announce []string
	// MDNS announces the node on its LAN, and finds the members and key servers
	// there that do the same.
	MDNS bool
	// PortMap asks the router to forward the node's ports, by UPnP or NAT-PMP.
	PortMap bool
	// Host, if set, is used in place of a libp2p host of the node's own. Its key
	// must be Ed25519, becomes the member's identity and is copied to Dir. The
	// node closes neither the host nor its connections, and leaves its other
	// protocols alone. It rules out Listen, Announce, PortMap and TPM.
	Host host.Host
	// HTTP is the address of the HTTP API. Empty means none, whatever the next four
	// fields say. It must be on loopback, unless TLSCert or BehindProxy is set; the node
	// then also serves plain HTTP on a loopback port. Port 0 means the last run's port
	// if that is free, or else any. The file endpoint.json in Dir has the URLs.
	HTTP string
	// TLSCert and TLSKey name the PEM files with which to serve HTTP over TLS. They
	// may be replaced while the node runs.
	TLSCert, TLSKey string
	// BehindProxy allows plain HTTP beyond loopback, for when a proxy encrypts the
	// traffic or only trusted programs can reach the address.
	BehindProxy bool
	// AllowOrigins lists the origins, such as https://app.example.org, of the web
	// pages that may call the HTTP API. They still need a token.
	AllowOrigins []string
	// Routing defaults to Multicredential.
	Routing Routing
	// Degree is how many children with its own credential a seat takes. More
	// makes trees shallower and this node send more copies. The default is 4.
	Degree int
	// Split divides each clause of a filter into at least this many seats, where
	// its cells allow, and seeks different parents for them. The default is 1.
	Split int
	// RetainBytes limits the log in which a publisher or relay keeps events for
	// those who missed them. The oldest make room. The default is 1 GiB, and the
	// least 1 MiB.
	RetainBytes int64
	// Gossip defaults to GossipPull.
	Gossip Gossip
	// FanIn is how many recovery peers are asked at once for what is missing, and
	// FanOut how many push. More recover sooner and send more. The defaults are
	// 1 and 2, and the limit is 8.
	FanIn, FanOut int
	// Redundancy is the share of extra pieces, up to 1, with which this node
	// publishes events over 128 KiB, so that a lost piece need not be asked for.
	// The default is 0.04. A negative value means none.
	Redundancy float64
	// PCoding also permutes those pieces under a key. Lost ones then take longer
	// to recover, as other members cannot recode them.
	PCoding bool
	// ShareLinks tells observers who the node's parents and children are. It never
	// tells them a credential.
	ShareLinks bool
	// TPM is the device or Unix socket of a TPM 2.0 to seal the identity to. The
	// node then starts only on this machine, and only while the PCRs keep their
	// values. A sealed folder remembers both settings; see Seal and Unseal.
	TPM string
	// TPMPCRs lists those PCRs, or is "none". The default is "0,7".
	TPMPCRs string
	// Log defaults to slog.Default. Waits are logged as info, trouble as warnings.
	Log *slog.Logger
	// Env is for Hedgerow's own simulations, which give each node a clock and a
	// network of its own. Programs leave it unset.
	Env env.Env
}

// Routing is what a node tells its parents about the events that it wants.
type Routing string

const (
	// Multicredential gives a parent each seat's token, and receives exactly the
	// events in the seat's credential.
	Multicredential Routing = "multicredential"
	// Flood gives a parent no token, and receives all events in the parent's own
	// credential.
	Flood Routing = "flood"
	// Aggregate gives a parent the tokens of every clause in the seat's subtree,
	// and receives only the events that match one.
	Aggregate Routing = "aggregate"
)

// Check returns an error that wraps ErrInvalid unless r is one of the modes.
func (r Routing) Check() error {
	if err := dissemination.Mode(r).Check(); err != nil {
		return errkind.Invalidf("%w", err)
	}
	return nil
}

// Gossip is how a node gets from other members what a parent did not bring.
type Gossip string

const (
	// GossipPull asks for what is missing.
	GossipPull Gossip = "pull"
	// GossipPush also has recovery peers send each event unasked.
	GossipPush Gossip = "push"
	// GossipPushPull also has recovery peers say how far they have come.
	GossipPushPull Gossip = "push-pull"
	// GossipOff reports each loss as a gap at once. It is for comparisons.
	GossipOff Gossip = "off"
)
