//go:build unix

package stdio

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func isBrokenPipe(err error) bool { return errors.Is(err, syscall.EPIPE) }

// hasHungUp reports whether the other end of a pipe, socket or terminal is closed.
func hasHungUp(file *os.File) (hungUp bool) {
	withDescriptor(file, func(fd uintptr) {
		watched := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
		_, err := unix.Poll(watched, 0)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(watched, 0)
		}
		hungUp = watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
	})
	return hungUp
}

// awaitUncounted waits for the reader of an output whose unread bytes cannot be
// counted. Unix offers no way to, so it only reports whether the reader has kept up.
func awaitUncounted(o *Output) bool { return o.Err() == nil }
