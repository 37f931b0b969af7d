package keyserver

import (
	"context"
	"errors"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/bulletins"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/current"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/replication"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// masterCheckInterval is how often a running server reads its master key's file, so that a loss shows while the key is
// still in memory and not at the next start.
const masterCheckInterval = 2 * time.Second

// watchPolicy notices admin commands, and publishes the bulletin of each new revision, until ctx ends.
func (s *instance) watchPolicy(ctx context.Context) {
	publisher := bulletins.NewPublisher(s.host.ID(), s.gate, s.directory, s.monitor)
	stopped := false
	for {
		if _, err := s.cache.Refresh(); err != nil {
			s.monitor.Report(err)
		} else {
			publisher.Publish(ctx, s.cache.Bulletin(), s.ownStatement())
			stopped = s.logFitness(stopped)
		}
		if !s.env.Clock.Sleep(ctx, current.PollInterval) {
			return
		}
	}
}

// logFitness writes to the log if the server has stopped issuing, or has started again. It reports whether it is stopped.
func (s *instance) logFitness(wasStopped bool) bool {
	err := s.checkFit()
	stopped := err != nil && !errors.Is(err, replication.ErrNoState)
	switch {
	case stopped == wasStopped:
	case !stopped:
		s.log.Info("issuing keys again")
	case s.follower != nil && errors.Is(err, current.ErrReplaced):
		s.log.Warn(err.Error()) // A member may bring the news a moment before the primary does.
	default:
		s.log.Error(err.Error())
	}
	return stopped
}

// keepPinned stores each succession that the server meets from now on, so that a restart does not make it forget a rekey.
func (s *instance) keepPinned() {
	superseded := s.authority.Superseded()
	s.tasks.run(func(ctx context.Context) {
		for {
			select {
			case <-superseded:
			case <-ctx.Done():
				return
			}
			superseded = s.authority.Superseded()
			if err := s.folder.DB.UpdateLocal(func(t store.Tx) error { return t.PutPinned(s.authority.Succession()) }); err != nil {
				s.monitor.Report(err)
			}
		}
	})
}

// watchFolder removes expired grants and checks the master key, until ctx ends.
func (s *instance) watchFolder(ctx context.Context) {
	expiry, master := time.NewTicker(current.PollInterval), time.NewTicker(masterCheckInterval)
	defer expiry.Stop()
	defer master.Stop()
	err := s.expireGrants()
	for {
		if err != nil {
			s.monitor.Report(err)
		}
		select {
		case <-expiry.C:
			err = s.expireGrants()
		case <-master.C:
			err = s.tendSeeds()
		case <-ctx.Done():
			return
		}
	}
}

// tendSeeds checks the master key's file, and deletes each earlier seed once nothing that was sealed under it can be retained.
func (s *instance) tendSeeds() error {
	keys, err := store.Read(s.folder.DB, func(t store.Tx) (store.MasterKeys, error) {
		p, err := s.cache.PolicyIn(t)
		if err != nil {
			return store.MasterKeys{}, err
		}
		return t.TendSeeds(p.Settings, p.Types, s.env.Clock.Now())
	})
	if err == nil && s.issuers.KeepOnly(keys) {
		s.log.Info("deleted an earlier master seed, under which nothing is retained any more")
	}
	return err
}

// expireGrants has the primary remove the grants whose time is up, which voids the keys issued under them. New keys are
// refused from the moment that a grant ends, whether or not this has run.
func (s *instance) expireGrants() error {
	now := s.env.Clock.Now()
	if next := s.cache.Policy().NextExpiry; s.follower != nil || next.IsZero() || now.Before(next) {
		return nil
	}
	if err := edit.Apply(s.folder.DB, now, (*edit.Edit).ExpireGrants); err != nil {
		return err
	}
	_, err := s.cache.Refresh()
	return err
}
