package subscribe

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// maxWraps is how many wraps a subscription remembers. One that falls out is opened again.
const maxWraps = 256

// errUnwrapping leaves an event in the inbox until its wrap has been tried.
var errUnwrapping = errors.New("the wrap is being opened")

// An unwrapper opens the wraps of events that a publisher has limited to some readers or
// to an audience. That may wait for the key server, so it is done by a task that goes on
// even if the subscriber stops reading.
type unwrapper struct {
	lifetime
	cfg    Config
	onWait func(string)
	// tried is signalled whenever a result is done.
	tried   task.Signal
	results *simplelru.LRU[wrapID, *unwrapped]
}

type wrapID struct {
	feed feed.ID
	hash [32]byte
}

// unwrapped is what came of trying a wrap, once done is set.
type unwrapped struct {
	done    atomic.Bool
	secrets []byte
	err     error
}

func newUnwrapper(cfg Config, onWait func(string), life lifetime, tried task.Signal) *unwrapper {
	results, _ := simplelru.NewLRU[wrapID, *unwrapped](maxWraps, nil) // It fails only for a size below 1.
	return &unwrapper{lifetime: life, cfg: cfg, onWait: onWait, tried: tried, results: results}
}

// unwrap returns a wrap's secrets, feed.ErrWithheld if they are not for this member, or
// errUnwrapping. Only the goroutine that reads the inbox may call it.
func (u *unwrapper) unwrap(f *feed.Feed, w *feed.Wrap) ([]byte, error) {
	id := wrapID{f.ID, w.Hash}
	result, started := u.results.Get(id)
	if !started {
		result = &unwrapped{}
		u.results.Add(id, result)
		u.cfg.Tasks.Go(func() { u.try(f, w, result) })
	}
	if !result.done.Load() {
		return nil, errUnwrapping
	}
	return result.secrets, result.err
}

// try fills in a result. A failure that is not the event's own ends the subscription
// instead, so that the event is not passed over.
func (u *unwrapper) try(f *feed.Feed, w *feed.Wrap, result *unwrapped) {
	secrets, err := u.open(f, w)
	_, malformed := errors.AsType[drops.Reason](err)
	if err != nil && !malformed && !errors.Is(err, feed.ErrWithheld) && !errors.Is(err, membership.ErrNoKey) {
		u.end(err)
		return
	}
	result.secrets, result.err = secrets, err
	result.done.Store(true)
	u.tried.Send()
}

func (u *unwrapper) open(f *feed.Feed, w *feed.Wrap) (_ []byte, err error) {
	var forReaders, forAudience []byte
	if len(w.Audience) > 0 {
		if forAudience, err = u.cfg.Audiences.Unwrap(f, w.Audience); err != nil {
			return nil, err
		}
	}
	if w.Readers != nil {
		if forReaders, err = u.openForReaders(f, w); err != nil {
			return nil, err
		}
	}
	return slices.Concat(forReaders, forAudience), nil
}

func (u *unwrapper) openForReaders(f *feed.Feed, w *feed.Wrap) ([]byte, error) {
	wait := u.cfg.Tasks.StartWait(u.onWait)
	encoded, err := u.cfg.Attributes.KeyToMeet(u.live, wait, f, w.Readers)
	wait.End()
	if err != nil {
		return nil, err
	}
	key, err := abe.ParseKey(encoded)
	if err != nil {
		return nil, err
	}
	secret, err := key.Open(f.Epoch, w.Readers, w.ReadersCiphertext)
	if err != nil {
		return nil, fmt.Errorf("%w: a wrap of feed %s: %w", drops.Unopenable, f.ID, err)
	}
	return secret, nil
}
