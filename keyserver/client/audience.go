package client

import (
	"context"
	"unicode/utf8"

	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// LookUp returns what the registry says of a member's audience key. The caller
// must verify it.
func (c *Client) LookUp(ctx context.Context, typ, name string) (*wire.AudienceAnswer, error) {
	if !utf8.ValidString(typ) || !utf8.ValidString(name) {
		return nil, errorf(ErrInvalid, "the type or the name is not valid UTF-8")
	}
	return c.askRegistry(ctx, &wire.AudienceRequest{LookUp: &wire.AudienceLookUp{Type: typ, Name: name}})
}

// ListAudience tells the registry the joined tags of all whom the member allows.
func (c *Client) ListAudience(ctx context.Context, typ string, tags []byte) error {
	if !utf8.ValidString(typ) {
		return errorf(ErrInvalid, "the type is not valid UTF-8")
	}
	_, err := c.askRegistry(ctx, &wire.AudienceRequest{List: &wire.AudienceList{Type: typ, Tags: tags}})
	return err
}

// Allowances returns the audiences that the member is in.
func (c *Client) Allowances(ctx context.Context) (*wire.Allowances, error) {
	answer, err := c.askRegistry(ctx, &wire.AudienceRequest{})
	return answer.GetAllowances(), err
}

func (c *Client) askRegistry(ctx context.Context, req *wire.AudienceRequest) (*wire.AudienceAnswer, error) {
	resp, err := c.ask(ctx, &wire.KeyRequest{Ask: &wire.KeyRequest_Audience{Audience: req}})
	return resp.GetAudience(), err
}
