package oserr

import (
	"syscall"

	"golang.org/x/sys/windows"
)

var (
	diskFull = []syscall.Errno{windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED}
	badDisk  = []syscall.Errno{windows.ERROR_CRC, windows.ERROR_FILE_CORRUPT, windows.ERROR_IO_DEVICE}
	peerGone = []syscall.Errno{windows.WSAECONNREFUSED, windows.WSAECONNRESET, windows.WSAECONNABORTED}
)
