package httpapi

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

// Each batch under an idempotency key waits for the disk. So records gather until they reach either limit, or the body
// has paused for bodyPause.
const (
	maxGathered      = 1024
	maxGatheredBytes = 1 << 20
	bodyPause        = 10 * time.Millisecond
)

// A keyedRequest publishes the records of a request that has an Idempotency-Key.
type keyedRequest struct {
	*publishRequest
	key Key
	// gathered has the records that are neither published nor rejected yet.
	gathered []gathered
	size     int
	// failure is the error of a batch that was published while the body was being read.
	failure error
}

type gathered struct {
	record records.Record
	// bad is why the record could not be read, or nil.
	bad *records.Error
}

// readKey returns nil if the request has no key.
func readKey(p *publishRequest, r *http.Request) (_ *keyedRequest, err error) {
	query, keys := r.URL.Query(), r.Header.Values(api.IdempotencyKey)
	switch {
	case len(keys) == 0 && (query.Has("after") || query.Has("more")):
		return nil, errors.New("after and more cut a body into parts under one key, so they need an " + api.IdempotencyKey)
	case len(keys) == 0:
		return nil, nil
	case len(keys) > 1:
		return nil, errors.New("the " + api.IdempotencyKey + " is given more than once")
	}
	k := &keyedRequest{publishRequest: p, key: Key{Text: keys[0], After: query.Get("after")}}
	if k.key.More, err = switchParameter(query, "more"); err != nil {
		return nil, err
	}
	return k, input.CheckIdempotencyKey(keys[0])
}

// watch returns a body that publishes what has gathered whenever the client pauses.
func (k *keyedRequest) watch(ctx context.Context, body io.Reader) io.Reader {
	return readerFunc(func(buffer []byte) (n int, err error) {
		if len(k.gathered) == 0 {
			return body.Read(buffer)
		}
		read := make(chan struct{})
		go func() {
			defer close(read)
			n, err = body.Read(buffer)
		}()
		select {
		case <-read:
		case <-time.After(bodyPause):
			if k.failure == nil {
				k.failure = k.commit(ctx, true)
			}
			<-read
		}
		return n, err
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

// takeAll is publishRequest.takeAll, in batches.
func (k *keyedRequest) takeAll(ctx context.Context, input iter.Seq2[records.Record, error]) error {
	for record, err := range input {
		if err := withdrawal(ctx); err != nil {
			return err
		}
		bad, isBad := errors.AsType[*records.Error](err)
		if k.failure != nil || k.result.Error != "" {
			return k.failure
		}
		if err != nil && !isBad {
			// The body may have been cut off, so a retry must be free to go on from here.
			k.result.Error = err.Error()
			return k.commit(ctx, true)
		}
		k.gathered, k.size = append(k.gathered, gathered{record, bad}), k.size+record.Size()
		if len(k.gathered) >= maxGathered || k.size >= maxGatheredBytes {
			k.failure = k.commit(ctx, true)
		}
	}
	if k.failure != nil || k.result.Error != "" {
		return k.failure
	}
	return k.commit(ctx, k.key.More)
}

// commit publishes or rejects the gathered records, by the schema that is in force at that moment.
func (k *keyedRequest) commit(ctx context.Context, more bool) error {
	for k.size = 0; ; {
		if err := k.follow(ctx); err != nil {
			return err
		}
		payloads := k.retype()
		var batch Batch
		err := k.wait(ctx, func(ctx context.Context) (err error) {
			key := Key{Text: k.key.Text, After: k.key.After, More: more || k.result.Error != ""}
			batch, err = k.publisher.PublishOnce(ctx, k.attrs, payloads, k.source, key)
			return err
		})
		k.settle(batch, err == nil)
		if errors.Is(err, errkind.ErrKeyReused) {
			// The node keeps a hash only of all the key's records together. Those of earlier batches were taken for repeats
			// by their number alone, and may have been other ones.
			k.result.Accepted, k.result.Repeated, k.result.Position = k.result.Accepted-k.result.Repeated, 0, ""
		}
		if !errors.Is(err, errkind.ErrSchemaChanged) {
			return err
		}
	}
}

// retype reads again the records that were read under another schema, and returns the payloads of the good ones.
func (k *keyedRequest) retype() (payloads [][]byte) {
	for i := range k.gathered {
		g := &k.gathered[i]
		if g.record.Type != nil && g.record.Type != k.typ {
			var err error
			g.record, err = k.table.Retype(g.record)
			if g.bad, _ = errors.AsType[*records.Error](err); err != nil && g.bad == nil {
				k.gathered, k.result.Error = k.gathered[:i], err.Error()
				break
			}
		}
		if g.bad == nil {
			payloads = append(payloads, g.record.JSON)
		}
	}
	return payloads
}

// settle moves the records that a batch accounts for into the result.
func (k *keyedRequest) settle(batch Batch, whole bool) {
	for index := 0; len(k.gathered) > 0 && (whole || index < batch.Count); k.gathered = k.gathered[1:] {
		g := k.gathered[0]
		if g.bad != nil {
			k.rejectUnread(g.bad)
			continue
		}
		k.account(g.record, batch.Refused[index])
		index++
	}
	k.result.Repeated += batch.Repeated
	if batch.Position != "" {
		k.key.After, k.result.Position = batch.Position, batch.Position
	}
}
