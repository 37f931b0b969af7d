package publish

import (
	"context"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/hedgerow-p2p/hedgerow/credentials/abe"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/node/internal/audience"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/membership"
)

// maxWraps is how many wraps a feed remembers. One that falls out is made again.
const maxWraps = 256

// Options limit who can read one event, beyond the readers' grants.
type Options struct {
	// Readers are requirements, all of which a reader must meet.
	Readers []string
	// Audience, if set, returns the audience to seal the event to.
	Audience func(lists *audience.Lists, typ string) (*audience.List, error)
}

// A wrapKey is what events must have in common to share a wrap.
type wrapKey struct {
	// readers joins the requirements as they were given, so that an event with a known
	// key needs no parsing. Their count tells an empty requirement from none.
	readers      string
	requirements int
	audience     *audience.List
}

// wraps are the wraps of one feed.
type wraps struct {
	// making is held while one is made, so that callers who ask at once share it.
	making sync.Mutex

	mu   sync.Mutex
	made *simplelru.LRU[wrapKey, *feed.Wrapping]
}

func (ws *wraps) get(key wrapKey) (*feed.Wrapping, bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.made == nil {
		ws.made, _ = simplelru.NewLRU[wrapKey, *feed.Wrapping](maxWraps, nil) // It fails only for a size below 1.
	}
	return ws.made.Get(key)
}

func (ws *wraps) getOrMake(key wrapKey, create func() (*feed.Wrapping, error)) (*feed.Wrapping, error) {
	ws.making.Lock()
	defer ws.making.Unlock()
	if wrapping, found := ws.get(key); found {
		return wrapping, nil
	}
	wrapping, err := create()
	if err != nil {
		return nil, err
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.made.Add(key, wrapping)
	return wrapping, nil
}

// A wrapper makes the events of one type need the further secrets that Options ask for.
type wrapper struct {
	typ        string
	attributes *membership.AttributeKeys
	audiences  *audience.Lists
}

func (w wrapper) wrap(ctx context.Context, f *Feed, prepared *feed.Prepared, options Options) (err error) {
	if len(options.Readers) == 0 && options.Audience == nil {
		return nil
	}
	key := wrapKey{readers: strings.Join(options.Readers, "\x00"), requirements: len(options.Readers)}
	if options.Audience != nil {
		if key.audience, err = options.Audience(w.audiences, w.typ); err != nil {
			return err
		}
	}
	wrapping, found := f.wraps.get(key)
	if !found {
		setting, err := w.setting(ctx, f.header, options.Readers, key.audience)
		if err != nil {
			return err
		}
		if wrapping, err = f.wraps.getOrMake(key, func() (*feed.Wrapping, error) { return f.writer.Wrap(setting) }); err != nil {
			return err
		}
	}
	wrapping.Apply(prepared)
	return nil
}

// setting says how to encrypt a wrap's secrets. It may wait for the key server.
func (w wrapper) setting(ctx context.Context, f *feed.Feed, texts []string, list *audience.List) (s feed.Setting, err error) {
	if list != nil {
		s.EncryptForAudience = func(secret []byte) ([]byte, error) { return w.audiences.Wrap(list, f, secret) }
	}
	if len(texts) == 0 {
		return s, nil
	}
	readers, err := requirement.ParseAll(texts, abe.Parse)
	if err != nil {
		return s, errkind.Invalidf("bad requirement on readers: %w", err)
	}
	public, err := w.attributes.Public(ctx, f.Epoch)
	if err != nil {
		return s, err
	}
	s.Readers = readers.String()
	s.EncryptForReaders = func(secret []byte) ([]byte, error) { return public.Seal(f.Epoch, readers, secret) }
	return s, nil
}
