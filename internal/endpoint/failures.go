package endpoint

import (
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"
)

const (
	// A client may fail to log in failureBurst times, and then once in each failureInterval.
	failureBurst    = 20
	failureInterval = 3 * time.Second
	// maxFailingClients bounds the table. The client that failed longest ago is forgotten.
	maxFailingClients = 4096
)

// failures counts wrong tokens by client. Right tokens never come here: many clients may
// share an address, and one of them must not be able to lock the others out.
type failures struct {
	log      *slog.Logger
	warnings rate.Sometimes

	mu      sync.Mutex
	clients *simplelru.LRU[netip.Prefix, *rate.Limiter]
}

func newFailures(log *slog.Logger) *failures {
	clients, _ := simplelru.NewLRU[netip.Prefix, *rate.Limiter](maxFailingClients, nil) // The size is positive.
	return &failures{log: log, warnings: rate.Sometimes{Interval: time.Minute}, clients: clients}
}

// add counts a failed login, and reports whether the client is still within its limit.
func (f *failures) add(client netip.Prefix) bool {
	if f.limiterOf(client).Allow() {
		return true
	}
	f.warnings.Do(func() { f.log.Warn("a client of the HTTP API keeps sending wrong tokens", "from", client) })
	return false
}

func (f *failures) limiterOf(client netip.Prefix) *rate.Limiter {
	f.mu.Lock()
	defer f.mu.Unlock()
	limiter, ok := f.clients.Get(client)
	if !ok {
		limiter = rate.NewLimiter(rate.Every(failureInterval), failureBurst)
		f.clients.Add(client, limiter)
	}
	return limiter
}
