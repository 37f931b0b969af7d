package keyserver

import (
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/time/rate"
)

const (
	// A member pays 1 for a request and 1 for each credential issued to it.
	memberRate  = 500
	memberBurst = 8192
	// Peer ids are free, so strangers pay by address, 1 for a request.
	strangerRate  = 50
	strangerBurst = 256
	// Past maxBuckets the longest idle is forgotten, and so starts full again.
	maxBuckets = 16384
)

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

// admit charges 1 for a request, or nothing and says when to return.
func (l *limiter[K]) admit(key K, now time.Time) error { return l.spend(key, 1, 1, now) }

// charge bills the work of an admitted request. It may put the key in debt, but
// not deeper into debt. If it wanted the whole cost in hand, the charges for
// asking again could keep a large request from ever being served.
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
		return busy(time.Duration((1 - balance) / float64(l.rate) * float64(time.Second)))
	}
	bucket.ReserveN(now, min(cost, l.burst))
	return nil
}

// originOf returns an IPv4 address, or the /64 that one IPv6 machine may own.
func originOf(addr ma.Multiaddr) netip.Prefix {
	raw, _ := manet.ToIP(addr) // All that have no IP address share the zero prefix.
	ip, _ := netip.AddrFromSlice(raw)
	ip = ip.Unmap()
	origin, _ := ip.Prefix(min(ip.BitLen(), 64))
	return origin
}
