package feed

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// These bound the caches. What is evicted is verified again when it is needed.
const (
	maxVerifiedFeeds   = 4096
	maxVerifiedBatches = 4096
)

// A Verifier checks signatures for a whole node, so that a batch that reaches
// several of its seats costs one check. It is safe for concurrent use.
type Verifier struct {
	authority *cert.Authority
	feeds     *lru.Cache[ID, *Feed]
	batches   *lru.Cache[digest, struct{}]
	// expected has the IDs given to Expect since the last Sweep.
	expected sync.Map
	// swept is the time of the last Sweep, in Unix seconds.
	swept atomic.Int64
}

// NewVerifier returns a Verifier for the feeds that the authority permits.
func NewVerifier(authority *cert.Authority) *Verifier {
	return &Verifier{
		authority: authority,
		feeds:     must(lru.New[ID, *Feed](maxVerifiedFeeds)),
		batches:   must(lru.New[digest, struct{}](maxVerifiedBatches)),
	}
}

// Feed checks a header's advertisement and its publisher's signature. A zero
// now accepts an expired feed. Errors wrap a [drops.Reason].
func (v *Verifier) Feed(header *wire.Signed, now time.Time) (*Feed, error) {
	f, known := v.feeds.Get(idOf(header))
	// A rekey may have given the generation to another authority since the header was verified.
	if known && sameSigned(f.Header, header) && f.rekeyed == v.authority.Succession().At(f.Epoch.Generation).Generation {
		if !now.IsZero() && f.Expired(now) {
			return nil, fmt.Errorf("%w: feed %s ended at %s", drops.Expired, f.ID, f.Ends.UTC().Format(time.RFC3339))
		}
		return f, nil
	}
	f, err := verifyHeader(v.authority, header, now)
	if err != nil {
		return nil, err
	}
	v.feeds.Add(f.ID, f)
	return f, nil
}

// Expect lets every Decoder accept a feed's data without a FeedOpen before it, as the answer
// to a pull comes.
func (v *Verifier) Expect(f *Feed) {
	v.expected.Store(f.ID, nil)
	v.feeds.Add(f.ID, f)
}

// Sweep forgets the feeds that are long over, except those whose data has been
// expected since the last call. It also forgets all batches, whose copies come
// within moments or not at all.
func (v *Verifier) Sweep(now time.Time) {
	for _, f := range v.feeds.Values() {
		if _, expected := v.expected.Load(f.ID); !expected && now.Sub(f.Ends) > cachedPastEnd {
			v.feeds.Remove(f.ID)
		}
	}
	v.expected.Clear()
	v.batches.Purge()
	v.swept.Store(now.Unix())
}

func sameSigned(a, b *wire.Signed) bool {
	return bytes.Equal(a.GetBody(), b.GetBody()) && bytes.Equal(a.GetSignature(), b.GetSignature())
}

func (v *Verifier) verifyBatch(f *Feed, b *Batch) error {
	signed := &wire.Signed{Body: b.signedBytes(f), Signature: b.signature}
	// The signature is part of the cache's key. Otherwise a known batch with a bad signature
	// would pass here, and be forwarded to peers that blame this one for it.
	key := sha256.Sum256(wire.Join([]byte(f.Publisher), signed.Body, signed.Signature))
	if v.batches.Contains(key) {
		return nil
	}
	if err := cert.Verify(v.authority.Network(), cert.BatchDomain, f.Publisher, signed); err != nil {
		return fmt.Errorf("batch after %d of feed %s: %w", b.After, f.ID, err)
	}
	v.batches.Add(key, struct{}{})
	return nil
}
