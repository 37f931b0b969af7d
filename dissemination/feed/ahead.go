package feed

import (
	"runtime"
	"slices"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/lock"
)

var lookahead = min(runtime.GOMAXPROCS(0), 16)

// Lookahead returns how many locks a Reader opens ahead of their events, at most.
func Lookahead() int { return lookahead }

// An opening is a lock that is being opened for a later event.
type opening struct {
	event  *Event
	secret func() ([]byte, error)
}

// WasCold reports whether the last event that Open took needed its lock opened.
func (r *Reader) WasCold() bool { return r.cold }

// Expect names an event that Open will be given soon. If it is cold, another goroutine starts
// to open its lock, so that several locks are opened at once.
func (r *Reader) Expect(f *Feed, e *Event, via credentials.Credential) {
	_, started := r.ahead[e.Lock.Hash]
	// A wrapped event is left for Open, because it may turn out to be meant for other readers,
	// and then its lock need not be opened at all.
	if started || len(r.ahead) >= lookahead || e.Wrap != nil || !r.fits(f) ||
		r.ciphers.Contains(cipherKey{feed: f.ID, lock: e.Lock.Hash}) {
		return
	}
	seat, known := r.indexes[via]
	if !known {
		return
	}
	if c, chosen, err := r.match(r.feedState(f), e, seat, noProbe); err == nil {
		chosen = slices.Clone(chosen)
		secret := sync.OnceValues(func() ([]byte, error) { return r.openLock(c.key, e, chosen) })
		r.ahead[e.Lock.Hash] = opening{e, secret}
		go secret() //nolint:errcheck // Open gets the same result.
	}
}

// secretOf returns the secret in an event's lock. It uses the work that Expect started, if
// there is any.
func (r *Reader) secretOf(key *lock.Key, e *Event, chosen []int) ([]byte, error) {
	early := r.ahead[e.Lock.Hash]
	delete(r.ahead, e.Lock.Hash)
	if early.event == e {
		return early.secret()
	}
	return r.openLock(key, e, chosen)
}

func (r *Reader) openLock(key *lock.Key, e *Event, chosen []int) ([]byte, error) {
	r.secrets.Work.LocksOpened.Add(1)
	return key.Open(e.Lock.Bytes, chosen)
}
