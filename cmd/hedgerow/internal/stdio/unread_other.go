//go:build !linux && !darwin

package stdio

// unreadBytes would return how many bytes the reader has yet to take, if the
// system could tell.
func unreadBytes(*Output) (unread int64, known bool) { return 0, false }
