package node

import (
	"errors"
	"time"
)

// KnowsTheDirectory returns nil once the router has had time to note, for this
// subscription, that the directory has been read.
func (s *Subscription) KnowsTheDirectory() error {
	if time.Since(s.node.directory.Synced()) < 1500*time.Millisecond {
		return errors.New("the router may not have swept since the directory was read")
	}
	return nil
}
