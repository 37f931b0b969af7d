package client

import (
	"context"
	"errors"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

const partnerPrefix = "hedgerowpartner1"

// PartnerToken returns the network and its addresses as one word, without the secret.
func (i Invite) PartnerToken() string {
	i.Secret = nil
	return partnerPrefix + strings.TrimPrefix(i.Token(), tokenPrefix)
}

// ParsePartnerToken reads what PartnerToken wrote. Errors wrap ErrInvalid.
func ParsePartnerToken(token string) (Invite, error) {
	text, ok := strings.CutPrefix(strings.Join(strings.Fields(token), ""), partnerPrefix)
	if !ok {
		return Invite{}, errorf(ErrInvalid,
			"the partner token does not start with %q; pass the line that `hedgerow keyserver partner token` printed",
			partnerPrefix)
	}
	partner, ok := decodeInvite(text)
	if !ok || len(partner.Secret) > 0 {
		return Invite{}, errorf(ErrInvalid, "the partner token is cut short or mistyped; copy the whole line again")
	}
	return partner, nil
}

// FetchPassport returns a member's passport for another network. The client's
// host only carries the request, which signer signs with the member's own key.
func (c *Client) FetchPassport(
	ctx context.Context, member peer.ID, signer *cert.Signer, network credentials.Network,
) (*wire.Passport, error) {
	body := &wire.Errand{Member: []byte(member), Courier: []byte(c.host.ID()), Network: network[:]}
	signed := signer.Sign(cert.ErrandDomain, wire.Marshal(body))
	resp, err := c.ask(ctx, &wire.KeyRequest{Ask: &wire.KeyRequest_Errand{Errand: signed}})
	if err == nil && resp.GetPassport() == nil {
		err = unreachable(errors.New("its answer holds no passport"))
	}
	return resp.GetPassport(), err
}

func (c *Client) addPassport(ctx context.Context, req *wire.KeyRequest) (err error) {
	if c.Passport != nil {
		req.Passport, err = c.Passport(ctx)
	}
	return err
}
