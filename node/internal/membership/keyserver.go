package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/task"
)

// A failed request to the key server is repeated after FirstRetry, and then ever less
// often, down to once in LastRetry.
const (
	FirstRetry = 250 * time.Millisecond
	LastRetry  = 3 * time.Second
)

// A KeyServer is a client that sees a node through an outage: it repeats requests, and
// saves keys for a restart at which no key server answers.
type KeyServer struct {
	*client.Client
	tasks     *task.Group
	store     *store.Store
	impatient bool
}

// A Request is something to get from the key server.
type Request struct {
	// What is what the user is told that the node waits for. It defaults to "the key server".
	What string
	Ask  func(context.Context) error
	// UseSaved, if set, falls back on saved keys, and reports whether those will do.
	// Such a request is one that the user waits for. It fails if they will not do and the key
	// server is of the first release, which is no outage that passes by itself.
	UseSaved func() bool
}

// Ask repeats a request while the key server is out of reach, and tells w.
func (k *KeyServer) Ask(ctx context.Context, w *task.Wait, r Request) error {
	what := cmp.Or(r.What, "the key server")
	w.Set(what)
	for delay := FirstRetry; ; delay = min(2*delay, LastRetry) {
		err := r.Ask(ctx)
		if ctx.Err() == nil && (k.impatient || !errors.Is(err, client.ErrUnreachable)) {
			return err
		}
		if ctx.Err() == nil && r.UseSaved != nil && r.UseSaved() {
			k.tasks.Log.Warn("using saved keys", "error", err)
			return nil
		}
		if r.UseSaved != nil && errors.Is(err, p2p.ErrOldRelease) {
			return err
		}
		if !k.tasks.Clock.Sleep(ctx, delay) {
			return fmt.Errorf("waiting for the key server: %w", context.Cause(ctx))
		}
		w.Set(fmt.Sprintf("%s (%v)", what, err))
	}
}

// Save stores keys under a purpose. A failure is only logged, since the keys still
// serve this run.
func (k *KeyServer) Save(keys *wire.KeyResponse, purpose ...string) {
	if err := k.store.SaveKeys(keys, purpose...); err != nil {
		k.tasks.Log.Warn("cannot save keys", "error", err)
	}
}

// forgetSaved deletes all saved keys.
func (k *KeyServer) forgetSaved() {
	if err := k.store.DeleteKeys(); err != nil {
		k.tasks.Log.Warn("cannot delete saved keys", "error", err)
	}
}

// Saved returns the keys last saved under a purpose, which may be none.
func (k *KeyServer) Saved(purpose ...string) *wire.KeyResponse {
	keys, err := k.store.Keys(purpose...)
	if err != nil {
		k.tasks.Log.Warn("cannot read saved keys", "error", err)
	}
	return keys
}
