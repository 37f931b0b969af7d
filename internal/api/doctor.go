package api

import (
	"context"
	"net/url"
	"time"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// A Complaint says what a Diagnosis is to be about. The zero value asks about
// the node and its running subscriptions.
type Complaint struct {
	// Type and Filter name a subscription. If none such runs, a trial is made.
	Type, Filter string
	// Since is how far back a trial looks. The default is 5 minutes.
	Since time.Duration
	// Wait is how long a trial listens. The default is 2 s, and the limit 1 minute.
	Wait time.Duration
}

// Doctor has the node examine itself.
func (c *Client) Doctor(ctx context.Context, about Complaint) (report.Diagnosis, error) {
	query := url.Values{"type": {about.Type}, "filter": {about.Filter}, "since": {about.Since.String()}, "wait": {about.Wait.String()}}
	return get[report.Diagnosis](ctx, c, "/v1/doctor?"+query.Encode())
}
