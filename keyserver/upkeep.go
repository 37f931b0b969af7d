package keyserver

import (
	"context"
	"errors"
	"path/filepath"
	"time"
)

// upkeepInterval is how often a server writes the audit entries that no request
// waits for, and looks at its master key.
const upkeepInterval = 2 * time.Second

// upkeep does what no request asks for, until the server stops.
func (s *Server) upkeep() {
	often, seldom := time.NewTicker(watchInterval), time.NewTicker(upkeepInterval)
	defer often.Stop()
	defer seldom.Stop()
	for err := s.expireGrants(); ; {
		if err != nil {
			s.logFailure(err)
		}
		select {
		case <-often.C:
			err = s.expireGrants()
		case <-seldom.C:
			err = s.state.checkMaster()
		case <-s.running.Done():
			return
		}
	}
}

// checkMaster finds out now, not at the next start, that the key is lost.
func (s *state) checkMaster() error {
	path := filepath.Join(filepath.Dir(s.store.path), masterName)
	seed, err := readMasterSeed(path)
	if err == nil && seed != s.seed {
		err = damaged(path, errors.New("it has changed"))
	}
	return err
}

// Done is closed if the server finds its master key or database damaged. It
// then issues nothing more, and the caller should Close it.
func (s *Server) Done() <-chan struct{} { return s.sound.Done() }

// Err is nil until Done is closed, and then names the damaged file.
func (s *Server) Err() error { return context.Cause(s.sound) }
