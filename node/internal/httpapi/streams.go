package httpapi

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// resumeWindow is how long a stream of server-sent events waits for its client to come back,
	// and a stream that has come to its until for the next acknowledgement. maxWaitingStreams is
	// how many may wait at once.
	resumeWindow      = time.Minute
	maxWaitingStreams = 64
)

var (
	errClientGone = errors.New("the client has gone")
	errWorkerLeft = errors.New("the worker has left its group")
)

// streams knows which client has which stream, and keeps a stream running for a
// while after a client that may come back, or may yet acknowledge its last envelopes.
type streams struct {
	// size is that of all backlogs.
	size atomic.Int64

	mu sync.Mutex
	// clients has every stream, with nil for those that wait.
	clients map[*stream]*streamClient
	// acking has, by durable name, the streams whose clients acknowledge. Beside the one that
	// has the name, or a group's workers, there may be some that wait for it, or have just lost it.
	acking map[string][]*stream
	// waiting has the one that has waited longest first.
	waiting []*waitingStream
}

type waitingStream struct {
	*stream
	// over is closed once the stream no longer waits, for whatever reason.
	over chan struct{}
}

// start subscribes for a client. The stream ends with the node or the client's token, at the latest.
func (all *streams) start(client *streamClient) *stream {
	retain := 0
	if client.request.resumable() {
		retain = replayBytes
	}
	ctx, stop := client.request.caller.live()
	st := &stream{request: client.request, backlog: newBacklog(retain, &all.size, client.wake), stop: stop, ended: make(chan struct{})}
	if st.request.worker {
		st.worker = randomNumber()
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.clients == nil {
		all.clients, all.acking = map[*stream]*streamClient{}, map[string][]*stream{}
	}
	all.clients[st] = client
	if st.request.acks {
		name := st.request.name()
		all.acking[name] = append(all.acking[name], st)
	}
	go st.run(ctx)
	return st
}

// resume gives a client that has reconnected its stream back, from just after
// the last id that it got. It returns nil if that cannot be done.
func (all *streams) resume(client *streamClient) *stream {
	request := client.request
	if !request.resuming {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	st := all.takeBack(request)
	if st == nil {
		return nil
	}
	sub := st.durable()
	if sub != nil && !sub.SetIdle(false) || !st.backlog.rewind(client.wake, request.lastID) {
		all.end(st)
		return nil
	}
	all.stopWaiting(st)
	all.clients[st], client.greeting = client, st.greeting(request.lastID)
	if request.acks {
		_ = sub.Acknowledge(request.lastID.number()) // This fails if the client had got no event yet.
	}
	return st
}

// conclude ends the stream of a client that has come back after its end envelope, if that still runs.
func (all *streams) conclude(request subscribeRequest) {
	all.mu.Lock()
	defer all.mu.Unlock()
	st := all.takeBack(request)
	if st == nil {
		return
	}
	if sub := st.durable(); sub != nil {
		_ = sub.Acknowledge(request.lastID.number()) // This fails if the stream had no event or gap.
	}
	all.end(st)
}

// takeBack returns the stream that a request resumes, or nil. It cuts off the stream's previous client, since the node
// may not have noticed yet that its connection is dead. The caller holds mu.
func (all *streams) takeBack(request subscribeRequest) *stream {
	for st, previous := range all.clients {
		if st.isResumedBy(request) {
			if previous != nil {
				previous.cutOff()
			}
			return st
		}
	}
	return nil
}

// reply answers for a ticket through a stream that has its durable name, and whose client acknowledges.
func (all *streams) reply(name string, ticket uint64, answer func(Subscription, uint64) error) error {
	for _, st := range all.named(name) {
		if sub := st.durable(); sub != nil && answer(sub, ticket) == nil {
			if st.finished.Load() {
				all.waitAnew(st)
			}
			return nil
		}
	}
	return fmt.Errorf("no open stream of the name %.140q has sent %d and takes this answer; give it before closing the stream, "+
		"which needs ack=true. Only a worker can nak or park", name, ticket)
}

// leave ends a worker's stream, and returns once its events have gone back untried. It reports whether there was one.
func (all *streams) leave(name string, worker uint64) bool {
	for _, st := range all.named(name) {
		if st.request.worker && st.worker == worker {
			st.stop(errWorkerLeft)
			<-st.ended
			return true
		}
	}
	return false
}

func (all *streams) named(name string) []*stream {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Clone(all.acking[name])
}

// waitAnew gives a stream that waits its whole time again.
func (all *streams) waitAnew(st *stream) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if client, running := all.clients[st]; running && client == nil {
		all.stopWaiting(st)
		all.startWaiting(st)
	}
}

// WaitingStreams counts the streams that wait for a client to come back.
func (s *Server) WaitingStreams() int {
	s.streams.mu.Lock()
	defer s.streams.mu.Unlock()
	return len(s.streams.waiting)
}

// release is called when a client's request ends. Unless the client may come
// back or acknowledge, it returns once the subscription is closed and its cursor saved.
func (all *streams) release(st *stream, client *streamClient) {
	all.mu.Lock()
	switch {
	case all.clients[st] != client:
		// Another connection has taken the stream over, or ended it.
	case st.request.resumable() && st.ready.Load() != nil,
		st.request.acks && !st.request.worker && st.finished.Load() && !st.request.keepOpen:
		all.startWaiting(st)
	default:
		all.end(st)
		defer func() { <-st.ended }()
	}
	all.mu.Unlock()
}

// startWaiting, stopWaiting and end need the lock.
func (all *streams) startWaiting(st *stream) {
	if len(all.waiting) == maxWaitingStreams {
		all.end(all.waiting[0].stream)
	}
	w := &waitingStream{st, make(chan struct{})}
	all.clients[st], all.waiting = nil, append(all.waiting, w)
	st.backlog.detach()
	if sub := st.durable(); sub != nil {
		sub.SetIdle(true)
	}
	go func() {
		select {
		case <-w.over:
		case <-st.ended:
		case <-time.After(resumeWindow):
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		if slices.Contains(all.waiting, w) {
			all.end(st)
		}
	}()
}

func (all *streams) stopWaiting(st *stream) {
	i := slices.IndexFunc(all.waiting, func(w *waitingStream) bool { return w.stream == st })
	if i < 0 {
		return
	}
	close(all.waiting[i].over)
	all.waiting = slices.Delete(all.waiting, i, i+1)
}

func (all *streams) end(st *stream) {
	all.stopWaiting(st)
	delete(all.clients, st)
	if st.request.acks {
		name := st.request.name()
		all.acking[name] = slices.DeleteFunc(all.acking[name], func(other *stream) bool { return other == st })
		if len(all.acking[name]) == 0 {
			delete(all.acking, name)
		}
	}
	st.stop(errClientGone)
	go func() {
		<-st.ended
		st.backlog.discard()
	}()
}
