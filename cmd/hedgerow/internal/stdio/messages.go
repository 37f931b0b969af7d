package stdio

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// maxQueued is how many bytes of messages may wait for a reader that takes none.
const maxQueued = 1 << 20

// Messages is standard error. A node logs in the middle of its work, so a reader
// that has stalled must not hold it up: the messages then queue, and past a limit
// they are only counted.
type Messages struct {
	w        io.Writer
	stopping <-chan struct{}

	mu sync.Mutex
	// The first of the queue is being written.
	queue         [][]byte
	size, dropped int
	// stalled says that this has taken long. written is closed when it is done.
	stalled bool
	written chan struct{}
}

func newMessages(w io.Writer, stopping <-chan struct{}) *Messages {
	return &Messages{w: w, stopping: stopping, written: make(chan struct{})}
}

// IsTerminal reports whether a person is likely to see the messages as they come.
func (m *Messages) IsTerminal() bool {
	file, ok := m.w.(*os.File)
	return ok && IsTerminal(file)
}

// Write returns once p is written, unless the reader has stalled. It never fails,
// since there is nowhere to say so.
func (m *Messages) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dropped > 0 || len(m.queue) > 0 && m.size+len(p) > maxQueued {
		m.dropped++
		return len(p), nil
	}
	m.push(append([]byte(nil), p...))
	if len(m.queue) == 1 {
		go m.writeQueue()
	}
	for len(m.queue) > 0 && !m.stalled {
		written := m.written
		m.mu.Unlock()
		select {
		case <-written:
		case <-time.After(patience):
		}
		m.mu.Lock()
		m.stalled = m.stalled || m.written == written
	}
	return len(p), nil
}

func (m *Messages) push(message []byte) {
	m.queue = append(m.queue, message)
	m.size += len(message)
}

func (m *Messages) writeQueue() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.queue) > 0 {
		message := m.queue[0]
		m.mu.Unlock()
		_, _ = m.w.Write(message)
		m.mu.Lock()
		m.queue[0], m.queue = nil, m.queue[1:]
		m.size -= len(message)
		if m.dropped > 0 {
			m.push(fmt.Appendf(nil, "warning: %d messages were left out, since standard error was not being read\n", m.dropped))
			m.dropped = 0
		}
		close(m.written)
		m.stalled, m.written = false, make(chan struct{})
	}
}

// Flush waits until all messages are written, and reports whether they are. It
// gives up only if the command has been told to stop.
func (m *Messages) Flush() bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		m.mu.Lock()
		defer m.mu.Unlock()
		for len(m.queue) > 0 {
			written := m.written
			m.mu.Unlock()
			<-written
			m.mu.Lock()
		}
	}()
	return await(done, m.stopping, patience)
}
