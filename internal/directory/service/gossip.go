package service

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"runtime/debug"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/directory"
	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// maxGossipQueue bounds the messages that wait to be checked, and those that
// wait for each peer. The next exchange makes up for any that are dropped.
const maxGossipQueue = 1024

// maxGossipMessage fits a record and its envelope. At gossipsub's own limit one
// member could fill the queue with a gibibyte.
const maxGossipMessage = wire.MaxRecord + 4<<10

func topicName(n credentials.Network) string { return "hedgerow/directory/" + n.String() }

// gossipOptions leave out gossipsub's signatures, as records have their own.
func gossipOptions(counter *drops.Counter) []pubsub.Option {
	features := func(f pubsub.GossipSubFeature, _ protocol.ID) bool {
		return pubsub.GossipSubDefaultFeatures(f, pubsub.GossipSubID_v12)
	}
	params := pubsub.DefaultGossipSubParams()
	params.Connectors, params.MaxPendingConnections = 1, 1 // These serve peer exchange, which is off.
	return []pubsub.Option{
		pubsub.WithGossipSubParams(params),
		pubsub.WithGossipSubProtocols([]protocol.ID{wire.GossipProtocol}, features),
		pubsub.WithMessageSignaturePolicy(pubsub.StrictNoSign),
		pubsub.WithNoAuthor(),
		pubsub.WithMessageIdFn(func(m *pb.Message) string {
			sum := sha256.Sum256(m.GetData())
			return string(sum[:])
		}),
		pubsub.WithFloodPublish(true), // a mesh takes a heartbeat to form
		pubsub.WithMaxMessageSize(maxGossipMessage),
		pubsub.WithPeerOutboundQueueSize(maxGossipQueue),
		pubsub.WithValidateQueueSize(maxGossipQueue),
		pubsub.WithValidateWorkers(1), // keeps a record's versions in order
		pubsub.WithRawTracer(dropTracer{counter}),
	}
}

func (s *Service) joinGossip() error {
	name := topicName(s.cfg.Authority.Network())
	options := append(gossipOptions(s.cfg.Drops), pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(name)))
	router, err := pubsub.NewGossipSub(s.ctx, s.cfg.Gate.GossipHost(), options...)
	if err != nil {
		return err
	}
	if err := router.RegisterTopicValidator(name, s.validate, pubsub.WithValidatorInline(true)); err != nil {
		return err
	}
	s.topic, err = router.Join(name)
	if err != nil {
		return err
	}
	_, err = s.topic.Relay() // the validator stores records, so nothing subscribes
	return err
}

func (s *Service) gossip(r *directory.Record) {
	if err := s.topic.Publish(s.ctx, wire.Marshal(r.Signed)); err != nil {
		s.cfg.Log.Debug("a directory record was not gossiped", "error", err)
	}
}

func (s *Service) validate(_ context.Context, from peer.ID, m *pubsub.Message) pubsub.ValidationResult {
	if from == s.host.ID() {
		return pubsub.ValidationAccept
	}
	// A record that an exchange brought first may still be news to others.
	if err := s.hear(m.GetData()); err != nil && !errors.Is(err, directory.ErrKnown) {
		s.cfg.Drops.AddError(err)
		return pubsub.ValidationIgnore
	}
	return pubsub.ValidationAccept
}

func (s *Service) hear(data []byte) (err error) {
	defer func() { // This is gossipsub's goroutine, beyond the gate's care.
		if cause := recover(); cause != nil {
			s.cfg.Log.Error("a gossiped record caused a panic; please report this",
				"cause", cause, "stack", string(debug.Stack()))
			err = drops.Malformed
		}
	}()
	if len(data) > wire.MaxRecord {
		return drops.Oversized
	}
	signed := new(wire.SignedRecord)
	if err := wire.Unmarshal(data, signed); err != nil {
		return err
	}
	// Otherwise one record could circulate under any number of message ids.
	if !bytes.Equal(data, wire.Marshal(signed)) {
		return drops.Malformed
	}
	r, err := s.verify(signed)
	if err != nil {
		return err
	}
	// Only a new version counts against its author's budget. Otherwise anyone could use up an
	// honest author's budget by replaying its records.
	s.mu.Lock()
	held := s.set.Get(r.Key())
	s.mu.Unlock()
	if (held == nil || held.Version < r.Version) && !s.budget(r.Author.Peer).Allow() {
		return drops.RateLimited
	}
	return s.store(r)
}

// dropTracer counts what gossipsub discards before or after validate.
type dropTracer struct{ counter *drops.Counter }

func (t dropTracer) DropRPC(*pubsub.RPC, peer.ID) { t.counter.Add(drops.OverLimit) }

func (t dropTracer) RejectMessage(_ *pubsub.Message, reason string) {
	switch reason {
	case pubsub.RejectValidationIgnored: // validate has counted it
	case pubsub.RejectValidationQueueFull:
		t.counter.Add(drops.OverLimit)
	default:
		t.counter.Add(drops.Malformed)
	}
}

func (dropTracer) OnNewOutboundStream(peer.ID, protocol.ID)             {}
func (dropTracer) OnClosedOutboundStream(peer.ID)                       {}
func (dropTracer) Join(string)                                          {}
func (dropTracer) Leave(string)                                         {}
func (dropTracer) Graft(peer.ID, string)                                {}
func (dropTracer) Prune(peer.ID, string)                                {}
func (dropTracer) ValidateMessage(*pubsub.Message)                      {}
func (dropTracer) DeliverMessage(*pubsub.Message)                       {}
func (dropTracer) DuplicateMessage(*pubsub.Message)                     {}
func (dropTracer) ThrottlePeer(peer.ID)                                 {}
func (dropTracer) RecvRPC(*pubsub.RPC)                                  {}
func (dropTracer) SendRPC(*pubsub.RPC, peer.ID)                         {}
func (dropTracer) SendRPCCompleted(*pubsub.RPC, peer.ID, time.Duration) {}
func (dropTracer) UndeliverableMessage(*pubsub.Message)                 {}
