package keyserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// serverName is the name in the key server's own statement.
	serverName = "keyserver"
	// writerCost is one epoch's writer keys, in credentials of equal work.
	writerCost = 8
)

// signStatement vouches for a peer for as long as the keys that it can fetch now.
func (s *Server) signStatement(statement *wire.Statement, p *policy, current uint64) *wire.Signed {
	last := credentials.Epoch{Slot: current + p.ahead(), Generation: p.Rotations.Generation()}
	statement.Epoch, statement.Ends = last.Wire(), s.calendar.End(last.Slot).UnixMilli()
	return s.issuer.Signer().Sign(cert.StatementDomain, wire.Marshal(statement))
}

type slotStatement struct {
	slot   uint64
	signed *wire.Signed
}

// ownStatement is signed once an epoch, since any stranger can ask for it.
func (s *Server) ownStatement() *wire.Signed {
	current := s.calendar.Slot(s.now())
	own := s.own.Load()
	if own == nil || own.slot != current {
		statement := &wire.Statement{Peer: []byte(s.host.ID()), Name: serverName, KeyServer: true}
		own = &slotStatement{current, s.signStatement(statement, s.policy.Load(), current)}
		s.own.Store(own)
	}
	return own.signed
}

func (s *Server) membership(m *asker) *wire.Membership {
	statement := &wire.Statement{
		Peer:         []byte(m.Peer),
		Name:         m.Name,
		Relay:        m.Relay,
		Observer:     m.Observer,
		SeatTypes:    s.seatTypes(m),
		PublishTypes: m.types(Publish),
		Attributes:   m.Attributes.Wire(),
	}
	return &wire.Membership{
		Authority:       s.issuer.Authority().PublicKey(),
		Statement:       s.signStatement(statement, m.policy, s.calendar.Slot(s.now())),
		Schema:          m.policy.Schema,
		SchemaVersion:   m.policy.SchemaVersion,
		SchemaHistory:   m.policy.SchemaHistory,
		Prefetch:        uint32(m.policy.ahead()),
		Bulletin:        m.policy.bulletin.Signed,
		EpochMs:         s.calendar.Length.Milliseconds(),
		SubscribeGrants: m.describe(Subscribe, Grant.String),
		PublishGrants:   m.describe(Publish, Grant.String),
	}
}

func (s *Server) seatTypes(m *asker) (types []string) {
	if !m.Relay {
		return m.types(Subscribe)
	}
	for _, t := range m.policy.schema.Types {
		types = append(types, t.Name)
	}
	return types
}

// An allowance is an epoch and the grants under which its keys may be issued.
type allowance struct {
	epoch  credentials.Epoch
	grants []Grant
}

// allowances returns those of the asked epochs that can be issued: from the
// oldest slot to the last that members prefetch, each under the grants that were
// made before it ended or was voided, and last beyond its start.
func (s *Server) allowances(p *policy, grants []Grant, asked []*wire.Epoch, oldest uint64) ([]allowance, error) {
	var allowed []allowance
	for _, encoded := range asked {
		epoch := credentials.EpochFrom(encoded)
		if epoch.Generation > p.Rotations.Generation() {
			// A replica may be about to hear of it.
			return nil, busy(watchInterval)
		}
		if epoch.Slot < oldest || epoch.Slot > s.calendar.Slot(s.now())+p.ahead() ||
			slices.ContainsFunc(allowed, func(a allowance) bool { return a.epoch == epoch }) {
			continue
		}
		ended := s.calendar.End(epoch.Slot)
		if at, voided := p.Rotations.Voided(epoch.Generation); voided && at.Before(ended) {
			if ended = at; s.calendar.Start(epoch.Slot).After(at.Add(credentials.Grace)) {
				continue
			}
		}
		outside := func(g Grant) bool { return !g.Since.Before(ended) || g.expired(s.calendar.Start(epoch.Slot)) }
		if held := slices.DeleteFunc(slices.Clone(grants), outside); len(held) > 0 {
			allowed = append(allowed, allowance{epoch, held})
		}
	}
	slices.SortFunc(allowed, func(a, b allowance) int { return a.epoch.Compare(b.epoch) })
	return allowed, nil
}

// lastSlot is the epoch before this one, in which a member's clock may still be.
func (s *Server) lastSlot() uint64 { return s.calendar.Slot(s.now()) - 1 }

// oldestReadable is the first epoch whose feeds may still be on record.
func (s *Server) oldestReadable(space *credentials.Space) uint64 {
	return min(s.lastSlot(), s.calendar.Slot(s.now().Add(-space.Type.Retain-feed.RecordMargin)))
}

func noGrant(m *asker, verb, typ string) error {
	return denied(drops.NotPermitted, "%q has no grant to %s %s; the key server's operator can add one with "+
		"`hedgerow keyserver grant`", m.Name, verb, typ)
}

func (s *Server) readerKeys(ctx context.Context, m *asker, req *wire.ReaderRequest) ([]*wire.ReaderKeys, error) {
	space, err := m.policy.space(req.GetType())
	switch {
	case err != nil:
		return nil, err
	case req.GetRelay():
		return s.relayKeys(ctx, m, space, req.GetEpochs())
	case req.GetSplit() > credentials.MaxSplit:
		return nil, badRequest(fmt.Errorf("split %d is over the limit of %d", req.GetSplit(), credentials.MaxSplit))
	}
	wanted, err := filter.Parse(space.Type, req.GetFilter())
	if err != nil {
		return nil, badRequest(err)
	}
	grants := m.grantsFor(Subscribe, space.Type.Name)
	if len(grants) == 0 {
		return nil, noGrant(m, "subscribe to", space.Type.Name)
	}
	current, err := s.plan(m.policy, space, wanted, grants)
	if err != nil {
		return nil, err
	}

	reader := s.issuer.Reader
	if m.Relay {
		reader = s.issuer.RelayReader
	}
	// Losing a grant rotates, so only voided epochs can have been under one.
	var past []Grant
	if slices.ContainsFunc(req.GetEpochs(), func(e *wire.Epoch) bool { return e.GetGeneration() < m.policy.Rotations.Generation() }) {
		past = m.overlaps(m.policy.schema, grants)
	}
	allowed, err := s.allowances(m.policy, slices.Concat(grants, past), req.GetEpochs(), s.oldestReadable(space))
	if err != nil {
		return nil, err
	}
	var jobs []func() *wire.ReaderKeys
	cost := 0
	for _, a := range allowed {
		plan, then := current, space.At(a.epoch.Generation)
		if !slices.EqualFunc(a.grants, grants, Grant.same) || then != space {
			if plan, err = s.plan(m.policy, then, wanted, a.grants); err != nil {
				continue // The grants and schema of that time gave nothing for this filter.
			}
		}
		plan = then.Split(plan, int(req.GetSplit()))
		cost += planCost(plan)
		jobs = append(jobs, func() *wire.ReaderKeys { return reader(then, a.epoch, m.Peer, plan) })
	}
	return issue(ctx, s, s.workers, m, cost, jobs)
}

func (s *Server) relayKeys(ctx context.Context, m *asker, space *credentials.Space, epochs []*wire.Epoch) ([]*wire.ReaderKeys, error) {
	if !m.Relay {
		return nil, denied(drops.NotPermitted, "%q is not a relay; the key server's operator can add one with "+
			"`hedgerow keyserver invite NAME --relay`", m.Name)
	}
	// These keys open no event, so it does not matter since when the relay is one.
	always := []Grant{{}}
	allowed, err := s.allowances(m.policy, always, epochs, s.oldestReadable(space))
	if err != nil {
		return nil, err
	}
	var jobs []func() *wire.ReaderKeys
	for _, a := range allowed {
		jobs = append(jobs, func() *wire.ReaderKeys { return s.issuer.Relay(space.At(a.epoch.Generation), a.epoch, m.Peer) })
	}
	return issue(ctx, s, s.workers, m, space.Dimensions()*len(jobs), jobs)
}

func (s *Server) plan(p *policy, space *credentials.Space, wanted *filter.Expr, grants []Grant) (credentials.Plan, error) {
	parsed := make([]credentials.Grant, len(grants))
	for i, g := range grants {
		var err error
		if parsed[i], err = credentials.ParseGrant(p.schema, g.String()); err != nil {
			return credentials.Plan{}, fmt.Errorf("grant %d cannot be used, so replace it: %w", g.ID, err)
		}
	}
	plan, err := space.Plan(wanted, parsed)
	switch {
	case errors.Is(err, credentials.ErrDenied):
		return plan, denied(drops.NotPermitted, "%v", err)
	case err != nil:
		return plan, badRequest(err)
	}
	return plan, nil
}

// planCost counts a plan's credentials, with each clause's (type, epoch).
func planCost(plan credentials.Plan) int {
	cost := len(plan.Clauses)
	for _, clause := range plan.Clauses {
		for _, term := range clause.Terms {
			cost += len(term.Paths)
		}
	}
	return cost
}

func (s *Server) writerKeys(ctx context.Context, m *asker, req *wire.WriterRequest) ([]*wire.WriterKeys, error) {
	space, err := m.policy.space(req.GetType())
	if err != nil {
		return nil, err
	}
	grants := m.grantsFor(Publish, space.Type.Name)
	if len(grants) == 0 {
		return nil, noGrant(m, "publish", space.Type.Name)
	}
	allowed, err := s.allowances(m.policy, grants, req.GetEpochs(), s.lastSlot())
	if err != nil {
		return nil, err
	}
	var jobs []func() *wire.WriterKeys
	for _, a := range allowed {
		if a.epoch.Generation != m.policy.Rotations.Generation() {
			continue // A revoked member may hold its reading keys.
		}
		jobs = append(jobs, func() *wire.WriterKeys {
			keys := s.issuer.Writer(space, a.epoch)
			keys.Advertisement = s.advertisement(m, space.Type.Name, a)
			return keys
		})
	}
	return issue(ctx, s, s.writers, m, writerCost*len(jobs), jobs)
}

func (s *Server) advertisement(m *asker, typ string, a allowance) *wire.Signed {
	advertisement := &wire.Advertisement{
		Peer:  []byte(m.Peer),
		Name:  m.Name,
		Epoch: a.epoch.Wire(),
		Ends:  s.calendar.End(a.epoch.Slot).UnixMilli(),
		Type:  typ,

		Attributes: m.Attributes.Wire(),
	}
	for _, g := range a.grants {
		advertisement.Grants = append(advertisement.Grants, g.Filter)
	}
	return s.issuer.Signer().Sign(cert.AdvertisementDomain, wire.Marshal(advertisement))
}

// issue charges the member and then does the curve work, on one of a few
// workers so that a rush for keys does not starve the directory.
func issue[Keys any](ctx context.Context, s *Server, workers *semaphore.Weighted, m *asker, cost int, jobs []func() Keys) ([]Keys, error) {
	if err := s.memberLimit.charge(m.Peer, cost, s.now()); err != nil {
		return nil, err
	}
	if workers.Acquire(ctx, 1) != nil {
		return nil, busy(time.Second)
	}
	defer workers.Release(1)
	keys := make([]Keys, len(jobs))
	for i, job := range jobs {
		keys[i] = job()
	}
	return keys, nil
}
