package keyserver

import (
	"cmp"
	"errors"

	"github.com/hedgerow-p2p/hedgerow/internal/metrics"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/issuing"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

const role = "keyserver"

var errUnreadable = errors.New("the key server cannot read its state; see its log")

func (s *instance) status() report.Status {
	replica, replicas := s.replicationStatus()
	return report.Status{
		Replaced:    s.cache.CheckAuthority() != nil,
		Role:        role,
		Name:        issuing.ServerName,
		Peer:        s.host.ID().String(),
		Network:     s.folder.Initial.Network.String(),
		Addrs:       p2p.Addrs(s.host),
		Epoch:       s.calendar.Slot(s.env.Clock.Now()),
		Generation:  s.cache.Policy().Generation(),
		Members:     s.countJoined(),
		RecoveryKey: s.cache.Policy().RecoveryKey().GetRecipient(),
		Rekeyed:     s.cache.Policy().Authority().At,
		Replica:     replica,
		Replicas:    replicas,
		Drops:       s.drops.Snapshot(),
	}
}

func (s *instance) health() error {
	_, err := s.folder.DB.Settings()
	if err := cmp.Or(s.monitor.Damage(), err); err != nil {
		s.monitor.Report(err)
		return errUnreadable
	}
	return s.checkFit()
}

// checkFit returns why the server may not issue keys, if it may not.
func (s *instance) checkFit() error {
	if s.follower == nil {
		return s.cache.CheckAuthority()
	}
	return s.follower.CheckFit()
}

// replicationStatus describes the server if it is a replica, and its replicas if it is the primary.
func (s *instance) replicationStatus() (self *report.ReplicaStatus, replicas []report.ReplicaStatus) {
	if s.follower != nil {
		return s.follower.Status(), nil
	}
	return nil, s.primary.Status()
}

// countJoined counts the members that have joined and not been revoked.
func (s *instance) countJoined() (count int) {
	members, err := s.folder.DB.Members()
	if err != nil {
		s.monitor.Report(err)
	}
	for _, m := range members {
		if m.Status(s.env.Clock.Now()) == policy.Joined {
			count++
		}
	}
	return count
}

// measure takes the readings for one scrape.
func (s *instance) measure(m metrics.Scrape) {
	m.Member(role, issuing.ServerName, s.folder.Initial.Network.String(), s.cache.Policy().Generation(),
		len(s.host.Network().Peers()), &s.drops)
	m.Flag("healthy", "1 while the process can do its work.", s.monitor.Damage() == nil && s.checkFit() == nil)
	m.Flag("recovery_key", "1 once the network has a recovery key.", s.cache.Policy().RecoveryKey() != nil)
	m.Gauge("members", "Members that have joined and not been revoked.", float64(s.countJoined()))

	var roots, feeds float64
	for _, record := range s.directory.Records() {
		switch {
		case record.Root != nil && record.Root.Request != nil:
			roots++
		case record.Feed != nil && record.Feed.Live(s.env.Clock.Now()):
			feeds++
		}
	}
	m.Gauge("directory_roots", "Roots on record, of all types.", roots)
	m.Gauge("directory_feeds", "Open feeds on record, of all types.", feeds)

	self, replicas := s.replicationStatus()
	if self != nil {
		m.Time("primary_heard", "When this replica last heard from the primary.", self.Heard)
		m.Time("issues_until", "When this replica stops issuing, unless it hears from the primary.", self.IssuesUntil)
	}
	for _, replica := range replicas {
		m.Time("replica_heard", "When the primary last heard from a replica, in this run.",
			replica.Heard, "replica", replica.Name)
	}
}
