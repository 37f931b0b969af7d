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

// charge takes cost from the key's bucket, or nothing and says when to return.
func (l *limiter[K]) charge(key K, cost int, now time.Time) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	bucket, ok := l.buckets.Get(key)
	if !ok {
		bucket = rate.NewLimiter(l.rate, l.burst)
		l.buckets.Add(key, bucket)
	}
	reservation := bucket.ReserveN(now, min(cost, l.burst))
	if wait := reservation.DelayFrom(now); wait > 0 {
		reservation.CancelAt(now)
		return busy(wait)
	}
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
