package node

// Abort stops the node as a crash would: it flushes nothing and tells nobody,
// so its children have to notice and repair the trees. It is for tests of that;
// otherwise use Close. After either, the other does nothing.
func (n *Node) Abort() error {
	n.closeOnce.Do(func() {
		n.mu.Lock()
		n.stop()
		subscriptions := sortedValues(n.subscriptions)
		n.mu.Unlock()
		_ = n.host.Close() // release closes it again
		for _, s := range subscriptions {
			s.end(ErrClosed)
		}
		if n.http != nil {
			n.http.close()
		}
		n.closeErr = n.release()
	})
	return n.closeErr
}
