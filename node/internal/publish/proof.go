package publish

import (
	"slices"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
)

// KeepProvingRights opens a new feed whenever a rotation shows that the node's last one was sealed under outdated keys,
// in this run or an earlier one. Subscribers read such a feed only once a later one shows that its publisher still has
// its grants, and they should not have to wait for the next event. It returns when the node begins to close.
func (ps *Publishers) KeepProvingRights() {
	for active := ps.cfg.Tasks.Active(); active.Err() == nil; {
		bulletin := ps.cfg.Membership.Bulletin()
		for _, last := range ps.cfg.Driver.Journal.LastOwnFeeds() {
			if !ps.needsProof(last) {
				continue
			}
			p, err := ps.Of(last.Type)
			if err == nil {
				_, err = p.Feed(active)
			}
			if err != nil && active.Err() == nil {
				ps.cfg.Tasks.Log.Warn("subscribers cannot read what this node published after a rotation that it missed",
					"type", last.Type, "since", last.Started, "error", err)
			}
		}
		select {
		case <-bulletin.Outdated():
		case <-active.Done():
		}
	}
}

func (ps *Publishers) needsProof(f *feed.Feed) bool {
	m := ps.cfg.Membership
	return m.Schedule().Outdated(f.Epoch) && ps.cfg.Tasks.Clock.Since(f.Ends) < m.Retention(f.Type) &&
		slices.Contains(m.Current().Statement.PublishTypes, f.Type)
}
