package stdio

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// watchInterval is how often a quiet command looks whether its reader has gone.
	watchInterval = 100 * time.Millisecond
	// atomicWrite is how many bytes every pipe takes either whole or not at all.
	atomicWrite = 512
)

// ErrUnread means that some of the output will never be read.
var ErrUnread = errors.New("nothing reads the output")

// A kind is what an Output leads to.
type kind int

const (
	// A sink, such as the null device, has dealt with whatever it accepts.
	sink kind = iota
	regularFile
	pipe
	socket
	terminal
)

func kindOf(file *os.File) kind {
	info, err := file.Stat()
	if err != nil {
		return sink
	}
	switch mode := info.Mode(); {
	case mode.IsRegular():
		return regularFile
	case mode&os.ModeNamedPipe != 0:
		return pipe
	case mode&os.ModeSocket != 0:
		return socket
	case IsTerminal(file):
		return terminal
	}
	return sink
}

// IsTerminal reports whether a person is likely to be at the other end of a file.
func IsTerminal(file *os.File) bool {
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && !os.SameFile(info, null)
}

// An Output is standard output. A reader that has had enough is no failure, so
// once it has gone the command is stopped, and what it still writes is discarded.
// The same goes for a reader that takes nothing from a command that is stopping.
type Output struct {
	w io.Writer
	// file is nil unless w is one.
	file     *os.File
	kind     kind
	stopping <-chan struct{}
	stop     func()

	watch     sync.Once
	abandoned atomic.Bool
	cutShort  atomic.Bool
	// mu is held during a write.
	mu sync.Mutex
}

func newOutput(w io.Writer, stopping <-chan struct{}, stop func()) *Output {
	o := &Output{w: w, stopping: stopping, stop: stop}
	if file, ok := w.(*os.File); ok {
		o.file, o.kind = file, kindOf(file)
	}
	return o
}

// File returns the file that is written, or nil.
func (o *Output) File() *os.File { return o.file }

// Err returns ErrUnread once Write discards what it is given.
func (o *Output) Err() error {
	if o.abandoned.Load() {
		return ErrUnread
	}
	return nil
}

// CutShort reports whether the reader may have been left with part of a write.
func (o *Output) CutShort() bool { return o.cutShort.Load() }

func (o *Output) isStopping() bool {
	select {
	case <-o.stopping:
		return true
	default:
		return false
	}
}

// HasReader reports whether the output is a pipe, a socket or a terminal.
func (o *Output) HasReader() bool { return o.kind != sink && o.kind != regularFile }

// ReaderIsGone reports whether the reader has closed its end.
func (o *Output) ReaderIsGone() bool { return o.HasReader() && hasHungUp(o.file) }

func (o *Output) abandon() {
	o.abandoned.Store(true)
	o.stop()
}

// Watch stops the command as soon as the reader has gone, even if nothing is
// being written. The first Write calls it, since a command that never prints has
// no reason to stop.
func (o *Output) Watch() {
	if !o.HasReader() {
		return
	}
	o.watch.Do(func() {
		go func() {
			ticks := time.Tick(watchInterval)
			for !o.ReaderIsGone() {
				select {
				case <-ticks:
				case <-o.stopping:
					return
				}
			}
			o.stop()
		}()
	})
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.kind == regularFile:
		return writeWhole(o.file, p)
	case o.kind == sink:
		return o.w.Write(p)
	case o.abandoned.Load():
		return len(p), nil
	}
	o.Watch()
	var err error
	text, done := append([]byte(nil), p...), make(chan struct{})
	go func() {
		defer close(done)
		_, err = o.file.Write(text)
	}()
	switch {
	case !await(done, o.stopping, patience):
		o.cutShort.Store(o.kind != pipe || len(p) > atomicWrite)
		o.abandon()
	case err != nil && (isBrokenPipe(err) || o.ReaderIsGone()):
		o.abandon()
	case err != nil:
		return 0, err
	}
	return len(p), nil
}

// WriteLine is Write for a command that must know when a line is discarded.
func (o *Output) WriteLine(line []byte) error {
	if len(line) > 0 {
		if _, err := o.Write(line); err != nil {
			return err
		}
	}
	return o.Err()
}

// writeWhole takes back the part of p that was written before a failure, as on a
// full disk. The next run would otherwise append its first line to half a line.
func writeWhole(file *os.File, p []byte) (int, error) {
	n, err := file.Write(p)
	if err == nil || n == 0 {
		return n, err
	}
	end, seekErr := file.Seek(0, io.SeekCurrent)
	if info, statErr := file.Stat(); seekErr != nil || statErr != nil || info.Size() != end {
		return n, err // Another process writes there too.
	}
	if file.Truncate(end-int64(n)) != nil {
		return n, err
	}
	_, _ = file.Seek(-int64(n), io.SeekCurrent)
	return 0, err
}

// Close lets the reader see the end of the output while the process runs on.
func (o *Output) Close() error {
	if o.file == nil {
		return nil
	}
	return o.file.Close()
}

// withDescriptor calls use, unless the file is closed. Unlike File.Fd, it leaves
// the file's mode alone.
func withDescriptor(file *os.File, use func(fd uintptr)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(use)
	}
}
