package stdio

import (
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

func isBrokenPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA) ||
		errors.Is(err, windows.ERROR_PIPE_NOT_CONNECTED)
}

// pipeInfo is the FILE_PIPE_LOCAL_INFORMATION of Windows.
type pipeInfo struct {
	_     [8]uint32
	state uint32
	_     uint32
}

const (
	pipeInfoClass = 24

	pipeDisconnected = 1
	pipeClosing      = 4
)

// hasHungUp reports whether the other end of a pipe is closed.
func hasHungUp(file *os.File) (hungUp bool) {
	withDescriptor(file, func(fd uintptr) {
		var info pipeInfo
		var status windows.IO_STATUS_BLOCK
		err := windows.NtQueryInformationFile(windows.Handle(fd), &status, (*byte)(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)), pipeInfoClass)
		hungUp = err == nil && (info.state == pipeClosing || info.state == pipeDisconnected)
	})
	return hungUp
}

// awaitUncounted reports whether the reader soon takes all that is in a pipe,
// which is what syncing a pipe waits for.
func awaitUncounted(o *Output) bool {
	if o.kind != pipe || o.Err() != nil {
		return o.Err() == nil
	}
	synced := make(chan error, 1)
	go func() { synced <- o.file.Sync() }()
	select {
	case err := <-synced:
		return err == nil
	case <-time.After(startWait):
		// Any other use of the pipe would wait behind this one.
		o.abandoned.Store(true)
		return false
	}
}
