// Package oserr recognises the errors of the operating system that get a message
// or a treatment of their own. On Windows, constants such as syscall.ENOSPC exist
// but are never returned, so comparing an error with them does not work there.
package oserr

import (
	"errors"
	"slices"
	"strings"
	"syscall"
)

// IsDiskFull reports whether a write failed for lack of space or of quota.
func IsDiskFull(err error) bool {
	// When bbolt cannot grow a file, it passes on only the text of the cause.
	return err != nil && slices.ContainsFunc(diskFull, func(errno syscall.Errno) bool {
		return errors.Is(err, errno) || strings.HasSuffix(err.Error(), errno.Error())
	})
}

// IsBadDisk reports whether the disk could not read or write a part of a file.
func IsBadDisk(err error) bool { return isAny(err, badDisk) }

// IsPeerGone reports whether nothing listens at the other end of a connection, or
// the process there has ended without closing it.
func IsPeerGone(err error) bool { return isAny(err, peerGone) }

func isAny(err error, causes []syscall.Errno) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && slices.Contains(causes, errno)
}
