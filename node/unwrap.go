package node

import (
	"errors"
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

type wrapName struct {
	feed feed.ID
	hash [32]byte
}

// errUnwrapping leaves an event in the inbox, until its wrap has been tried.
var errUnwrapping = errors.New("the wrap is being opened")

// unwrapped is what came of trying a wrap, once done is closed.
type unwrapped struct {
	done    chan struct{}
	secrets []byte
	err     error
}

// unwrap returns a wrap's secrets, or feed.ErrWithheld. It runs in the inbox's
// turn. Opening a wrap may wait for the key server, and so is a task that goes
// on if the user leaves the loop.
func (s *Subscription) unwrap(f *feed.Feed, w *feed.Wrap) ([]byte, error) {
	name := wrapName{f.ID, w.Hash}
	result, tried := s.inbox.wraps.Get(name)
	if !tried {
		result = &unwrapped{done: make(chan struct{})}
		s.inbox.wraps.Add(name, result)
		s.node.background(func() { s.try(f, w, result) })
	}
	select {
	case <-result.done:
		return result.secrets, result.err
	default:
		s.inbox.unwrapping = result.done
		return nil, errUnwrapping
	}
}

// try fills in a result. A failure that is not the event's ends the subscription
// instead, with the event still to be read.
func (s *Subscription) try(f *feed.Feed, w *feed.Wrap, result *unwrapped) {
	result.secrets, result.err = s.openWrap(f, w)
	_, dropped := errors.AsType[drops.Reason](result.err)
	if err := result.err; err == nil || dropped || errors.Is(err, feed.ErrWithheld) || errors.Is(err, errNoKey) {
		close(result.done)
	} else {
		s.end(err)
	}
}

func (s *Subscription) openWrap(f *feed.Feed, w *feed.Wrap) (_ []byte, err error) {
	var forReaders, forAudience []byte
	if len(w.Audience) > 0 {
		if forAudience, err = s.node.openAudience(f, w.Audience); err != nil {
			return nil, err
		}
	}
	if w.Readers != nil {
		if forReaders, err = s.openReaders(f, w); err != nil {
			return nil, err
		}
	}
	return slices.Concat(forReaders, forAudience), nil
}
