// Package client enrols with a key server and fetches keys from it.
package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/host"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const (
	// maxExchanges run at once. Further calls wait their turn.
	maxExchanges = 8
	minBusyWait  = 10 * time.Millisecond
	maxBusyWait  = 30 * time.Second
)

// A Client speaks for one host. It is safe for concurrent use.
//
// Each call asks every server at most once, the primary first, except that it
// waits and asks again for as long as those that answer say they are busy.
type Client struct {
	// OnBulletin, if set before the first call, is given the unverified bulletin
	// of each answer before that call returns.
	OnBulletin func(*wire.Signed)
	// Passport, if set before the first call, gives what a member of a partner
	// network shows with each request.
	Passport func(context.Context) (*wire.Passport, error)
	// AudienceKey, if set before the first call, is registered with each membership.
	AudienceKey *wire.Signed
	// Pin, if set before the first call, is that of a token. Only a server that meets it is told anything.
	Pin *wire.Pin

	clock     clock.Clock
	host      host.Host
	network   credentials.Network
	authority atomic.Pointer[cert.Authority]
	servers   atomic.Pointer[serverList]
	exchanges *semaphore.Weighted
}

// New returns a client of a network's key server. Each element of servers holds
// the addresses of one peer that may be it. None is told anything until it has
// shown a statement from the network's authority.
func New(clock clock.Clock, h host.Host, network credentials.Network, servers [][]ma.Multiaddr) *Client {
	c := &Client{clock: clock, host: h, network: network, exchanges: semaphore.NewWeighted(maxExchanges)}
	c.servers.Store(&serverList{servers: c.serversAt(servers, nil)})
	return c
}

// Trust has the client go by an authority that it has met in an earlier run. It must precede the first call.
func (c *Client) Trust(authority *cert.Authority) { c.authority.Store(authority) }

// Authority returns that of the network, which follows the succession in each server's greeting. It is nil until Trust
// has been called or a server has greeted.
func (c *Client) Authority() *cert.Authority { return c.authority.Load() }

// Membership returns a fresh statement for the host, with the schema and its
// grants. A host that is not yet a member passes an invite's secret.
func (c *Client) Membership(ctx context.Context, inviteSecret []byte) (*wire.Membership, error) {
	resp, err := c.ask(ctx, &wire.KeyRequest{Ask: &wire.KeyRequest_Membership{
		Membership: &wire.MembershipRequest{InviteSecret: inviteSecret, AudienceKey: c.AudienceKey},
	}})
	if err == nil && resp.GetMembership() == nil {
		err = unreachable(errors.New("its answer holds no membership"))
	}
	return resp.GetMembership(), err
}

// Reader returns a subscription's keys for those of the epochs that the key
// server will issue now, in ascending order. Those left out are too old, too far
// ahead, or from before the member's grant; that may be all of them. A split
// above 1 asks for at least that many seats for each clause.
func (c *Client) Reader(
	ctx context.Context, typ, filter string, split uint32, epochs []credentials.Epoch,
) ([]*wire.ReaderKeys, error) {
	return c.readerKeys(ctx, &wire.ReaderRequest{Type: typ, Filter: filter, Split: split}, epochs)
}

// Relay is like Reader, for a relay's seats.
func (c *Client) Relay(ctx context.Context, typ string, epochs []credentials.Epoch) ([]*wire.ReaderKeys, error) {
	return c.readerKeys(ctx, &wire.ReaderRequest{Type: typ, Relay: true}, epochs)
}

func (c *Client) readerKeys(
	ctx context.Context, req *wire.ReaderRequest, epochs []credentials.Epoch,
) ([]*wire.ReaderKeys, error) {
	if !utf8.ValidString(req.GetType()) || !utf8.ValidString(req.GetFilter()) {
		return nil, errorf(ErrInvalid, "the type or the filter is not valid UTF-8")
	}
	var keys []*wire.ReaderKeys
	for _, some := range inRequests(epochs) {
		req.Epochs = some
		resp, err := c.ask(ctx, &wire.KeyRequest{Ask: &wire.KeyRequest_Reader{Reader: req}})
		if err != nil {
			return nil, err
		}
		keys = append(keys, onlyAsked(resp.GetReaders(), some)...)
	}
	return keys, nil
}

// onlyAsked drops the keys for any other epochs. A stolen key server could otherwise plant keys for the generations of
// the authority that is to replace it.
func onlyAsked[K interface{ GetEpoch() *wire.Epoch }](keys []K, asked []*wire.Epoch) []K {
	return slices.DeleteFunc(keys, func(key K) bool {
		return !slices.ContainsFunc(asked, func(e *wire.Epoch) bool { return proto.Equal(e, key.GetEpoch()) })
	})
}

// inRequests sorts epochs and divides them among as many requests as they need. There is always at least one.
func inRequests(epochs []credentials.Epoch) [][]*wire.Epoch {
	requests := [][]*wire.Epoch{nil}
	for _, epoch := range slices.Compact(slices.SortedFunc(slices.Values(epochs), credentials.Epoch.Compare)) {
		if len(requests[len(requests)-1]) == wire.MaxKeySlots {
			requests = append(requests, nil)
		}
		requests[len(requests)-1] = append(requests[len(requests)-1], epoch.Wire())
	}
	return requests
}

// Writer is like Reader, for a publisher's keys and advertisement. Those are issued only in the generation in force,
// and for no slot before the previous one. It also returns the type's list of patterns, unverified, even for no epochs.
func (c *Client) Writer(
	ctx context.Context, typ string, epochs []credentials.Epoch,
) (keys []*wire.WriterKeys, list *wire.Signed, err error) {
	if !utf8.ValidString(typ) {
		return nil, nil, errorf(ErrInvalid, "the type is not valid UTF-8")
	}
	for _, some := range inRequests(epochs) {
		resp, err := c.ask(ctx, &wire.KeyRequest{Ask: &wire.KeyRequest_Writer{
			Writer: &wire.WriterRequest{Type: typ, Epochs: some},
		}})
		if err != nil {
			return nil, nil, err
		}
		keys, list = append(keys, onlyAsked(resp.GetWriters(), some)...), resp.GetPatterns()
	}
	return keys, list, nil
}

func (c *Client) ask(ctx context.Context, req *wire.KeyRequest) (*wire.KeyResponse, error) {
	if size := proto.Size(req); size > wire.MaxKeyRequest {
		return nil, errorf(ErrInvalid, "the request for keys is %d bytes, over the limit of %d; shorten the filter",
			size, wire.MaxKeyRequest)
	}
	for {
		if err := c.addPassport(ctx, req); err != nil {
			return nil, err
		}
		resp, err := c.askAny(ctx, req)
		if err != nil {
			return nil, err
		}
		refusal := resp.GetRefusal()
		if refusal == nil {
			if c.OnBulletin != nil && resp.GetBulletin() != nil {
				c.OnBulletin(resp.GetBulletin())
			}
			return resp, nil
		}
		if err := awaitTurn(ctx, refusal); err != nil {
			return nil, err
		}
	}
}

// awaitTurn waits for as long as a server that is busy has asked. It returns any other refusal as an error.
func awaitTurn(ctx context.Context, refusal *wire.KeyRefusal) error {
	if refusal.GetCause() != wire.KeyRefusal_BUSY {
		return refusalError(refusal)
	}
	wait := min(max(time.Duration(refusal.GetRetryAfterMs())*time.Millisecond, minBusyWait), maxBusyWait)
	select {
	case <-time.After(wait + rand.N(wait/4)):
		return nil
	case <-ctx.Done():
		return unreachable(errors.Join(refusalError(refusal), ctx.Err()))
	}
}
