//go:build !windows

package oserr

import "syscall"

var (
	diskFull = []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT}
	badDisk  = []syscall.Errno{syscall.EIO}
	peerGone = []syscall.Errno{syscall.ECONNREFUSED, syscall.ECONNRESET, syscall.EPIPE}
)
