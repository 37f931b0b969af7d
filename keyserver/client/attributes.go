package client

import (
	"context"
	"errors"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// AttributePublic returns the key with which publishers enforce requirements.
// It changes only with a rekey.
func (c *Client) AttributePublic(ctx context.Context) ([]byte, error) {
	resp, err := c.ask(ctx, &wire.KeyRequest{Ask: &wire.KeyRequest_Attribute{Attribute: &wire.AttributeRequest{}}})
	if err == nil && len(resp.GetAttributePublic()) == 0 {
		err = unreachable(errors.New("its answer holds no public key"))
	}
	return resp.GetAttributePublic(), err
}

// AttributeKey returns the key for the attributes that the member had in an
// epoch and has now. It is nil if the epoch is too old or too far ahead.
func (c *Client) AttributeKey(ctx context.Context, epoch credentials.Epoch) (*wire.AttributeKey, error) {
	resp, err := c.ask(ctx, &wire.KeyRequest{Ask: &wire.KeyRequest_Attribute{
		Attribute: &wire.AttributeRequest{Epoch: epoch.Wire()},
	}})
	keys := onlyAsked(resp.GetAttributeKeys(), []*wire.Epoch{epoch.Wire()})
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	return keys[0], nil
}
