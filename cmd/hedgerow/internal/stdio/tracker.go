package stdio

import (
	"errors"
	"sync/atomic"
	"syscall"
)

// A Tracker writes lines to an Output, and works out which of them are safe: those
// that would not be lost if the machine, or the output's reader, died now.
type Tracker interface {
	// Write writes a line, which may be empty, and notes it under a mark. Marks
	// rise, and 0 stands for none. last says that no line is to follow.
	Write(line []byte, mark uint64, last bool) error
	// Safe returns the mark of the latest line that is safe, or 0. Another
	// goroutine may call it, even while Write waits.
	Safe() (mark uint64, err error)
	// Taken is like Safe, for the latest line that a reader has taken, and may yet die with. It is as of the last
	// call of Safe, and is 0 if there is no reader.
	Taken() (mark uint64)
	// Finish follows the last Write, and makes safe what it can. It returns how
	// many lines that are not empty the reader may have missed.
	Finish() int
}

// NewTracker returns a Tracker, which must be the only one to write to out.
func NewTracker(out *Output) Tracker {
	if out.HasReader() {
		return &readerTracker{out: out}
	}
	return &fileTracker{out: out}
}

// A fileTracker takes a line for safe once it is synced to the disk.
type fileTracker struct {
	out     *Output
	written atomic.Uint64
	synced  uint64
}

func (t *fileTracker) Write(line []byte, mark uint64, _ bool) error {
	if err := t.out.WriteLine(line); err != nil {
		return err
	}
	t.written.Store(max(mark, t.written.Load()))
	return nil
}

func (t *fileTracker) Safe() (uint64, error) {
	written := t.written.Load()
	if written != t.synced && t.out.kind == regularFile {
		// Some files, such as those under /proc, have no disk to reach.
		if err := t.out.file.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
			return 0, err
		}
	}
	t.synced = written
	return written, nil
}

func (t *fileTracker) Taken() uint64 { return 0 }

func (t *fileTracker) Finish() int { return 0 }
