package api

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A NewToken is the only answer that has a token's secret.
type NewToken struct {
	Secret string `json:"secret"`
}

// AddToken makes a token, and returns its secret.
func (c *Client) AddToken(ctx context.Context, wanted report.Token) (string, error) {
	body, err := json.Marshal(wanted)
	if err != nil {
		return "", err
	}
	answer, err := call[NewToken](ctx, c, http.MethodPost, "/v1/tokens", bytes.NewReader(body))
	return answer.Secret, err
}

// Tokens lists the node's tokens.
func (c *Client) Tokens(ctx context.Context) ([]report.Token, error) {
	return get[[]report.Token](ctx, c, "/v1/tokens")
}

// RemoveToken withdraws a token.
func (c *Client) RemoveToken(ctx context.Context, name string) error {
	return c.command(ctx, http.MethodDelete, "/v1/tokens/"+url.PathEscape(name))
}
