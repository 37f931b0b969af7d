package keyserver

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
)

var errNotMember = denied(drops.NotMember, "this device is not a member of the network; join with an invite")

// A roster names the peers that have joined, revoked ones too, so that a
// stranger is refused without a look at the disk. Only the running server enrols, so it is complete.
type roster struct {
	mu    sync.RWMutex
	names map[peer.ID]string
}

func (r *roster) add(id peer.ID, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names == nil {
		r.names = map[peer.ID]string{}
	}
	r.names[id] = name
}

func (r *roster) name(id peer.ID) (string, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	name, ok := r.names[id]
	return name, ok
}

func (r *roster) size() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.names)
}

// An asker is a member, and the policy by which its request is judged.
type asker struct {
	*Member
	policy *policy
}

// identify returns the member at the other end of conn, enrolling it if it is new.
// A member's secret is ignored, so one that missed the answer can ask again.
func (s *Server) identify(conn network.Conn, inviteSecret []byte) (*asker, error) {
	id := conn.RemotePeer()
	if name, ok := s.roster.name(id); ok {
		if err := s.memberLimit.admit(id, s.now()); err != nil {
			return nil, err
		}
		return s.readMember(id, name)
	}
	if err := s.strangerLimit.admit(originOf(conn.RemoteMultiaddr()), s.now()); err != nil {
		return nil, err
	}
	if len(inviteSecret) == 0 {
		return nil, errNotMember
	}
	return s.enrol(id, inviteSecret)
}

// readMember goes to the store each time, where admin commands leave changes.
func (s *Server) readMember(id peer.ID, name string) (*asker, error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	a := &asker{}
	return a, s.state.store.view(func(t transaction) error {
		m, err := t.member(name)
		if err != nil {
			return err
		}
		if m == nil {
			return errNotMember
		}
		if err := m.admit(id); err != nil {
			return err
		}
		if a.policy, err = s.policyIn(t); err != nil {
			return err
		}
		a.Member = m.under(a.policy.rules, s.now())
		return nil
	})
}

func (s *Server) enrol(id peer.ID, secret []byte) (*asker, error) {
	// Without this, a peer that sent two invites at once would get two names.
	s.enrolling <- struct{}{}
	defer func() { <-s.enrolling }()
	if name, ok := s.roster.name(id); ok {
		return s.readMember(id, name)
	}

	var m *memberRecord
	err := s.state.store.update(func(t transaction) (err error) {
		if m, err = t.invitee(hashSecret(secret)); err != nil {
			return err
		}
		now := s.now()
		if err := checkInvite(m, now); err != nil {
			return err
		}
		m.Peer, m.Joined = id, now.UTC()
		if err := t.audit(now, AuditEntry{Action: "join", Member: m.Name, Peer: id}); err != nil {
			return err
		}
		return t.putMember(m)
	})
	if err != nil {
		return nil, err
	}
	s.roster.add(id, m.Name)
	s.log.Debug("a member joined", "name", m.Name, "peer", id)
	return s.readMember(id, m.Name)
}

func checkInvite(invitee *memberRecord, now time.Time) error {
	if invitee == nil {
		return denied(drops.NotMember, "the key server does not know this invite; ask for a new one")
	}
	switch invitee.Status(now) {
	case Joined:
		return denied(drops.Replayed, "this invite was already used, at %s; each device needs its own, so ask for a new one",
			invitee.Joined.Format(time.RFC3339))
	case Revoked:
		return denied(drops.NotMember, "this invite was revoked at %s; ask for a new one", invitee.Revoked.Format(time.RFC3339))
	case Expired:
		return denied(drops.Expired, "this invite expired at %s; ask for a new one",
			invitee.InviteExpires.Format(time.RFC3339))
	default:
		return nil
	}
}
