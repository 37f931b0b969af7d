package admission

import (
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/time/rate"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

const (
	// A member pays 1 for a request and 1 for each credential issued to it. Rates are for each second.
	MemberRate  = 500
	MemberBurst = 8192
	// CommandCost is what an administrator pays for each command.
	CommandCost = 10
	// Peer ids cost nothing to make, so strangers pay by address, 1 for a request.
	StrangerRate  = 50
	StrangerBurst = 256
	// A change to a partner's member rotates everybody's keys, so each partner may cause only a few.
	PartnerChangeRate  = 0.1
	PartnerChangeBurst = 16

	// An administrator with a scope is trusted with its own members alone. So it may cause only so many rotations, and
	// cannot quickly push everybody's past out of the audit log.
	ScopedRate          = 0.1
	ScopedChangeBurst   = 30_000
	ScopedRotationBurst = 256

	// maxBuckets bounds each limiter. Past it, the bucket that has been idle longest is forgotten, and so is full again.
	maxBuckets = 16384
)

// Limits bound how much work each peer can cause. Their errors are refusals that say when to ask again. Limits are
// safe for concurrent use.
type Limits struct {
	clock                          clock.Clock
	members                        *limiter[peer.ID]
	strangers                      *limiter[netip.Prefix]
	partners                       *limiter[string]
	scopedChanges, scopedRotations *limiter[peer.ID]
}

// NewLimits returns limits of which nothing has been spent.
func NewLimits(clock clock.Clock) *Limits {
	return &Limits{
		clock:     clock,
		members:   newLimiter[peer.ID](MemberRate, MemberBurst),
		strangers: newLimiter[netip.Prefix](StrangerRate, StrangerBurst),
		partners:  newLimiter[string](PartnerChangeRate, PartnerChangeBurst),

		scopedChanges:   newLimiter[peer.ID](ScopedRate, ScopedChangeBurst),
		scopedRotations: newLimiter[peer.ID](ScopedRate, ScopedRotationBurst),
	}
}

// AdmitStranger charges one request to the address of a peer that is not known.
func (l *Limits) AdmitStranger(conn network.Conn) error {
	return l.strangers.admit(originOf(conn.RemoteMultiaddr()), l.clock.Now())
}

// Charge bills a member for the work that its admitted request is about to cause.
func (l *Limits) Charge(member peer.ID, cost int) error {
	return l.members.charge(member, cost, l.clock.Now())
}

// AdmitScoped charges an administrator with a scope for the changes of one command, or refuses them.
func (l *Limits) AdmitScoped(id peer.ID, changes int, rotates bool) error {
	if changes > ScopedChangeBurst {
		return fault.Denied(drops.OverLimit, "that makes %d changes, and an administrator with a scope may make %d at once; "+
			"ask one without a scope", changes, ScopedChangeBurst)
	}
	err := l.scopedChanges.spend(id, changes, float64(changes), l.clock.Now())
	if err == nil && rotates {
		err = l.scopedRotations.admit(id, l.clock.Now())
	}
	if err != nil {
		return fault.Undecided(drops.RateLimited, "nothing was changed, since this administrator has made too many changes lately; "+
			"it may make one more every %d s, or ask one without a scope", int(1/ScopedRate))
	}
	return nil
}

func (l *Limits) admitMember(id peer.ID) error { return l.members.admit(id, l.clock.Now()) }

func (l *Limits) admitPartnerChange(network string) error {
	return l.partners.admit(network, l.clock.Now())
}

// A limiter keeps a token bucket for each key.
type limiter[K comparable] struct {
	rate  rate.Limit
	burst int

	mu      sync.Mutex
	buckets *simplelru.LRU[K, *rate.Limiter]
}

func newLimiter[K comparable](perSecond rate.Limit, burst int) *limiter[K] {
	buckets, _ := simplelru.NewLRU[K, *rate.Limiter](maxBuckets, nil) // It fails only for a size below 1.
	return &limiter[K]{rate: perSecond, burst: burst, buckets: buckets}
}

// admit charges 1 for a request. If the key cannot pay that, it charges nothing and says when to return.
func (l *limiter[K]) admit(key K, now time.Time) error { return l.spend(key, 1, 1, now) }

// charge bills the work of an admitted request. It may put the key in debt, but refuses one that is in debt already.
// If it required the whole cost in hand, the charges for asking again could keep a large request from ever being served.
func (l *limiter[K]) charge(key K, cost int, now time.Time) error { return l.spend(key, cost, 0, now) }

func (l *limiter[K]) spend(key K, cost int, leastBalance float64, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	bucket, ok := l.buckets.Get(key)
	if !ok {
		bucket = rate.NewLimiter(l.rate, l.burst)
		l.buckets.Add(key, bucket)
	}
	if balance := bucket.TokensAt(now); balance < leastBalance {
		return fault.Busy(time.Duration((1 - balance) / float64(l.rate) * float64(time.Second)))
	}
	bucket.ReserveN(now, min(cost, l.burst))
	return nil
}

// originOf returns what a stranger is charged by: its IPv4 address, or the /64 that one IPv6 machine may own.
func originOf(addr ma.Multiaddr) netip.Prefix {
	raw, _ := manet.ToIP(addr) // Peers that have no IP address share the zero prefix.
	ip, _ := netip.AddrFromSlice(raw)
	ip = ip.Unmap()
	origin, _ := ip.Prefix(min(ip.BitLen(), 64))
	return origin
}
