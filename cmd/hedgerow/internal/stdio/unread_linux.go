package stdio

import "golang.org/x/sys/unix"

// unreadBytes returns at least as many bytes as the reader has yet to take, and
// 0 only if it has taken all. A socket's count includes its overhead.
func unreadBytes(o *Output) (unread int64, known bool) {
	var request uint
	switch o.kind {
	case pipe:
		request = unix.TIOCINQ
	case socket:
		request = unix.SIOCOUTQ
	default:
		return 0, false
	}
	withDescriptor(o.file, func(fd uintptr) {
		n, err := unix.IoctlGetUint32(int(fd), request)
		unread, known = int64(n), err == nil
	})
	// A socket drops what is unread when its reader closes it.
	return unread, known && (o.kind == pipe || !o.ReaderIsGone())
}
