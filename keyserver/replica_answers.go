package keyserver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

func (s *Server) staleAfter() time.Duration {
	if self := s.policy.Load().replicaWith(s.state.replica.Peer); self != nil {
		return self.StaleAfter
	}
	return 0
}

func (s *Server) issuesUntil() time.Time { return s.follower.progress.Load().Heard.Add(s.staleAfter()) }

// unfit returns why a replica may not issue, if it may not.
func (s *Server) unfit() error {
	if !s.isReplica() {
		return nil
	}
	last, now := s.follower.progress.Load(), s.now()
	_, revoked := s.news.Load().Revoked[s.state.replica.Peer]
	switch {
	case last.Removed || revoked:
		return errRemoved
	case last.Heard.IsZero():
		return errNoState
	case now.After(s.issuesUntil()) || now.Before(last.Heard.Add(-credentials.Skew)):
		return fmt.Errorf("this replica has stopped issuing: it last heard from the primary at %s, and may go %s without; "+
			"start the primary, or promote a replica", last.Heard.UTC().Format(time.RFC3339), s.staleAfter())
	}
	return nil
}

// logFitness says when a replica stops issuing, and when it starts again.
func (s *Server) logFitness(wasStopped bool) (stopped bool) {
	err := s.unfit()
	stopped = err != nil && !errors.Is(err, errNoState)
	switch {
	case stopped && !wasStopped:
		s.log.Error(err.Error())
	case wasStopped && !stopped:
		s.log.Info("issuing keys again")
	}
	return stopped
}

// elsewhere is a refusal after which a node asks the next server, or waits.
func elsewhere(reason drops.Reason, format string, args ...any) error {
	return &refusal{cause: wire.KeyRefusal_FAILED, reason: reason, message: fmt.Sprintf(format, args...)}
}

// answerAs answers as the server's role allows. A replica may not have heard of
// a member, a grant or a type yet, so it turns down for good only the revoked.
func (s *Server) answerAs(ctx context.Context, conn network.Conn, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	if !s.isReplica() {
		return s.answer(ctx, conn, req)
	}
	if err := s.unfit(); err != nil {
		return nil, elsewhere(drops.Expired, "%v", err)
	}
	// The bulletin may be ahead of the state, by way of members.
	if at, revoked := s.news.Load().Revoked[conn.RemotePeer()]; revoked {
		return nil, denied(drops.NotMember, "this member was revoked at %s; ask for a new invite", at.UTC().Format(time.RFC3339))
	}
	resp, err := s.answer(ctx, conn, req)
	r, refused := errors.AsType[*refusal](err)
	switch {
	case errors.Is(err, s.state.store.readOnly):
		return nil, elsewhere(drops.NotPermitted, "a replica answers, but enrolment and other changes need the primary")
	case errors.Is(err, errNotMember):
		return nil, elsewhere(r.reason, "a replica answers, but has not heard of this member; the primary must decide")
	case refused && r.cause != wire.KeyRefusal_BUSY:
		return nil, elsewhere(r.reason, "the primary must decide; as far as a replica has heard, %s", r.message)
	}
	return resp, err
}

// replication describes the server's part, for its status.
func (s *Server) replication() (self *api.ReplicaStatus, replicas []api.ReplicaStatus) {
	p := s.policy.Load()
	if !s.isReplica() {
		for _, r := range p.Replicas {
			replicas = append(replicas, api.ReplicaStatus{Name: r.Name, Heard: s.asked.of(r.Peer)})
		}
		return nil, replicas
	}
	self = &api.ReplicaStatus{Primary: p.primary(), Heard: s.follower.progress.Load().Heard, IssuesUntil: s.issuesUntil()}
	if r := p.replicaWith(s.host.ID()); r != nil {
		self.Name = r.Name
	}
	if trouble := s.follower.trouble.Load(); trouble != nil {
		self.Trouble = *trouble
	}
	if err := s.unfit(); err != nil {
		self.Stopped = err.Error()
	}
	return self, nil
}
