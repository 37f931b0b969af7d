package api

import (
	"context"
	"net/url"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A Complaint has the parameters of GET /v1/doctor. They are those of node.Complaint.
type Complaint struct {
	Type, Filter string
	Since, Wait  time.Duration
}

// Doctor has the node examine itself.
func (c *Client) Doctor(ctx context.Context, about Complaint) (report.Diagnosis, error) {
	query := url.Values{"type": {about.Type}, "filter": {about.Filter}, "since": {about.Since.String()}, "wait": {about.Wait.String()}}
	return get[report.Diagnosis](ctx, c, "/v1/doctor?"+query.Encode())
}
