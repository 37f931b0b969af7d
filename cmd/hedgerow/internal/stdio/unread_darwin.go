package stdio

// unreadBytes returns how many bytes the reader has yet to take. A pipe gives
// that as its size, for as long as it has a reader.
func unreadBytes(o *Output) (unread int64, known bool) {
	if o.kind != pipe {
		return 0, false
	}
	info, err := o.file.Stat()
	if err != nil || o.ReaderIsGone() {
		return 0, false
	}
	return info.Size(), true
}
