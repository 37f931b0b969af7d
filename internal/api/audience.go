package api

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

// An AudienceMember is one that a publisher allows, with the key that is pinned.
type AudienceMember struct {
	Name        string    `json:"name"`
	Peer        string    `json:"peer"`
	Key         []byte    `json:"key"`
	Fingerprint string    `json:"fingerprint"`
	Added       time.Time `json:"added"`
	// Revoked members stay listed until they are removed, and are sealed nothing.
	Revoked bool `json:"revoked"`
	// Warning says why a member that was just added cannot read yet.
	Warning string `json:"warning,omitempty"`
}

// An Allowance is a publisher's word that a member is in its audience for a type.
type Allowance struct {
	Type      string `json:"type"`
	Publisher string `json:"publisher"`
}

// AudienceStatus is a member's own key, and who allows it.
type AudienceStatus struct {
	Fingerprint string      `json:"fingerprint"`
	AllowedBy   []Allowance `json:"allowed_by"`
	// AsOf is when the key server said so.
	AsOf time.Time `json:"as_of"`
}

// audiencePath also escapes dots, since ".." is a name like any other.
func audiencePath(segments ...string) string {
	path := "/v1/audience"
	for _, segment := range segments {
		path += "/" + strings.ReplaceAll(url.PathEscape(segment), ".", "%2E")
	}
	return path
}

// ListAudience returns the members that the node allows for a type.
func (c *Client) ListAudience(ctx context.Context, typ string) ([]AudienceMember, error) {
	return get[[]AudienceMember](ctx, c, audiencePath(typ))
}

// AddToAudience pins a member's key. The fingerprint may be empty.
func (c *Client) AddToAudience(ctx context.Context, typ, name, fingerprint string) (member AudienceMember, err error) {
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
