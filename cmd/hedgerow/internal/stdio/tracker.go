package stdio

import (
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// maxUnread is how many lines may lie in a pipe. As many again may be in the
	// reader's hands, and both together are well below what a node sends without
	// an acknowledgement.
	maxUnread = 1024
	// maxPending is how many lines are held back from an output that cannot say
	// how much of it has been read. A terminal's buffers have room for fewer.
	maxPending = 3072

	// A command that has finished waits this long for a reader to start, and this
	// long for one that has started to go on. A parent process may mean to read
	// only once its child has exited.
	firstReadWait = 5 * time.Second
	nextReadWait  = 30 * time.Second
	// exitWait is how long a reader has to exit, if it wants none of what it has
	// just read, or has got the same signal as the command.
	exitWait = 250 * time.Millisecond
)

// A Tracker writes lines to an Output, and works out which of them are safe.
//
// In a file, those are the lines that are synced to the disk. A pipe's reader may
// take much at once and then use only some of it, as head does. So a line is safe
// only when the reader has taken it and then come back for more.
type Tracker struct {
	out *Output

	// mu is held during a write, in the middle of which a pipe's count is of no use.
	mu sync.Mutex
	// The reader had taken at least this many of the bytes written, at the last look.
	written, taken int64
	// pending has the lines that are not yet safe, and safe the mark of the last that is.
	pending []pendingLine
	safe    uint64
	// stalled says that waiting for the reader has been given up once.
	stalled bool
}

type pendingLine struct {
	// end is the number of bytes up to its end.
	end   int64
	mark  uint64
	empty bool
}

// NewTracker must be the only one to write to out.
func NewTracker(out *Output) *Tracker { return &Tracker{out: out} }

// Write writes a line, and notes it under a mark unless that is 0. An empty line
// stands for something that was said elsewhere, and is safe with the next line.
func (t *Tracker) Write(line []byte, mark uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaitRoom()
	if len(line) > 0 {
		if _, err := t.out.Write(line); err != nil {
			return err
		}
	}
	if err := t.out.Err(); err != nil {
		return err
	}
	t.written += int64(len(line))
	switch {
	case mark == 0:
	case len(line) == 0:
		t.pending = append(t.pending, pendingLine{t.written + 1, mark, true})
	default:
		t.pending = append(t.pending, pendingLine{t.written, mark, false})
	}
	if len(t.pending) > maxPending && t.out.hasReader() {
		t.confirm(1)
	}
	return nil
}

// look notes how far the reader has come. It reports false if that is unknown.
func (t *Tracker) look() bool {
	unread, known := unreadBytes(t.out)
	if taken := t.written - unread; known && taken > t.taken {
		t.confirm(t.linesWithin(t.taken))
		t.taken = taken
	}
	return known
}

// linesWithin counts the pending lines that end within so many bytes.
func (t *Tracker) linesWithin(size int64) int {
	n, _ := slices.BinarySearchFunc(t.pending, size+1, func(l pendingLine, end int64) int { return int(l.end - end) })
	return n
}

func (t *Tracker) confirm(lines int) {
	if lines > 0 {
		t.safe, t.pending = t.pending[lines-1].mark, t.pending[lines:]
	}
}

func (t *Tracker) awaitRoom() {
	for delay := time.Millisecond; t.look() && t.taken < t.written; delay = min(2*delay, watchInterval) {
		if len(t.pending)-t.linesWithin(t.taken) < maxUnread {
			return
		}
		select {
		case <-time.After(delay):
		case <-t.out.stopping:
			t.out.abandon()
			return
		}
	}
}

// Safe returns the mark of the last line that is safe, or 0. It may be called
// while a Write waits, and then returns 0 too.
func (t *Tracker) Safe() (uint64, error) {
	if !t.mu.TryLock() {
		return 0, nil
	}
	if t.out.hasReader() {
		defer t.mu.Unlock()
		t.look()
		return t.safe, nil
	}
	lines := len(t.pending)
	// Writing goes on while the disk is waited for.
	t.mu.Unlock()
	if lines > 0 && t.out.kind == regularFile {
		// Some files, such as those under /proc, have no disk to reach.
		if err := t.out.file.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
			return 0, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.confirm(lines)
	return t.safe, nil
}

// AwaitReader returns once the reader has taken all that was written, or seems
// not to be going to. If the last line of all is written only after that, then a
// reader that takes it has shown that it has finished with the others.
func (t *Tracker) AwaitReader() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drain()
}

// drain reports whether the reader has taken everything, as far as can be told.
func (t *Tracker) drain() bool {
	stopping, deadline := t.out.stopping, time.Now().Add(firstReadWait)
	for before, delay := int64(0), time.Millisecond; ; delay = min(2*delay, watchInterval/4) {
		gone := t.out.readerIsGone()
		if !t.look() {
			return !gone && t.out.Err() == nil && awaitUncounted(t.out)
		}
		if t.taken > before && stopping != nil {
			before, deadline = t.taken, time.Now().Add(nextReadWait)
		}
		if t.taken == t.written {
			return true
		}
		if gone || t.stalled || time.Now().After(deadline) {
			t.stalled = true
			return false
		}
		select {
		case <-time.After(delay):
		case <-stopping:
			stopping, deadline = nil, time.Now().Add(patience)
		}
	}
}

// Finish is called after the last Write, and makes safe what it can. With
// complete, that Write was meant to be the last. Finish returns how many lines are
// still unsafe for want of a reader.
func (t *Tracker) Finish(complete bool) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.pending) == 0 || !t.out.hasReader() {
		return 0
	}
	if t.drain() {
		// A reader that takes one line, which is all that was left, may well exit.
		wanted := complete && t.unsafeLines() == 1 && t.taken == t.written
		if !wanted {
			time.Sleep(exitWait)
		}
		if wanted || !t.out.readerIsGone() {
			t.confirm(len(t.pending))
		}
	}
	return t.unsafeLines()
}

func (t *Tracker) unsafeLines() (n int) {
	for _, l := range t.pending {
		if !l.empty {
			n++
		}
	}
	return n
}
