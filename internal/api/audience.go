package api

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// audiencePath also escapes dots, since ".." is a name like any other.
func audiencePath(segments ...string) string {
	path := "/v1/audience"
	for _, segment := range segments {
		path += "/" + strings.ReplaceAll(url.PathEscape(segment), ".", "%2E")
	}
	return path
}

// ListAudience returns the members that the node allows for a type.
func (c *Client) ListAudience(ctx context.Context, typ string) ([]report.AudienceMember, error) {
	return get[[]report.AudienceMember](ctx, c, audiencePath(typ))
}

// AddToAudience pins a member's key. The fingerprint may be empty.
func (c *Client) AddToAudience(ctx context.Context, typ, name, fingerprint string) (member report.AudienceMember, err error) {
	path := audiencePath(typ, name)
	if fingerprint != "" {
		path += "?fingerprint=" + url.QueryEscape(fingerprint)
	}
	response, err := c.Do(ctx, http.MethodPut, path, nil)
	if err != nil {
		return member, connectionError(ctx, err)
	}
	defer response.Body.Close()
	if err = endpoint.ReadError(response); err == nil {
		err = json.NewDecoder(response.Body).Decode(&member)
	}
	return member, err
}

// RemoveFromAudience returns once nothing more is sealed to the member.
func (c *Client) RemoveFromAudience(ctx context.Context, typ, name string) error {
	response, err := c.Do(ctx, http.MethodDelete, audiencePath(typ, name), nil)
	if err != nil {
		return connectionError(ctx, err)
	}
	defer response.Body.Close()
	return endpoint.ReadError(response)
}
