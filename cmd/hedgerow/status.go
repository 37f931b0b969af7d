package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what a running node or key server is doing",
		Long: `Show what a running node or key server is doing, and what it waits for.

The login URL opens the HTTP API in a browser. It holds the API's token, so leave
it out of bug reports; --json does.`,
		Example: `  hedgerow status --dir alice
  hedgerow status --json | jq .drops`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return inspect(cmd, []string{"node", "keyserver"}, func(ctx context.Context, client *api.Client) error {
		var answer json.RawMessage
		if err := client.GetJSON(ctx, "/v1/status?refresh=true", &answer); err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), answer)
		}
		var status api.Status
		if err := json.Unmarshal(answer, &status); err != nil {
			return err
		}
		landing := page.Path
		if status.Role == "keyserver" {
			landing = "/v1/status"
		}
		return writeStatus(cmd.OutOrStdout(), status, client.LoginURL(landing))
	})
}

// statusPage writes aligned columns, in which all text stays text.
type statusPage struct{ *tabwriter.Writer }

func (p statusPage) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = api.Printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(p, strings.Join(texts, "\t"))
}

// field writes a row for each value, and labels the first.
func (p statusPage) field(label string, values ...string) {
	for _, value := range values {
		if value != "" {
			p.row(label, value)
			label = ""
		}
	}
}

func (p statusPage) table(rows int, headings ...any) {
	if rows > 0 {
		p.row()
		p.row(headings...)
	}
}

func writeStatus(w io.Writer, s api.Status, loginURL string) error {
	page := statusPage{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	if s.Relay {
		s.Role += " (relay)"
	}
	page.field("role", s.Role)
	page.field("name", s.Name)
	page.field("peer", s.Peer)
	page.field("fingerprint", s.Audience.Fingerprint)
	page.field("network", s.Network)
	page.field("addresses", s.Addrs...)
	page.field("routing", s.Routing)
	page.row("epoch", fmt.Sprintf("%d, generation %d", s.Epoch, s.Generation))
	if s.Members > 0 {
		page.row("members", s.Members)
	}
	page.replication(s)
	if !s.KeysUntil.IsZero() {
		page.field("keys until", s.KeysUntil.Local().Format(time.DateTime+" MST"))
	}
	if s.Sealed.TPM != "" {
		page.field("sealed to", s.Sealed.TPM+", PCRs "+s.Sealed.PCRs)
	}
	page.field("may subscribe", s.SubscribeGrants...)
	page.field("may publish", s.PublishGrants...)
	if s.Log.Limit > 0 {
		page.field("log", humanize.IBytes(uint64(s.Log.Bytes))+" of "+humanize.IBytes(uint64(s.Log.Limit)), s.Log.Error)
	}
	if s.Sent.Frames > 0 {
		page.field("sent", fmt.Sprintf("%d frames, %s", s.Sent.Frames, humanize.IBytes(s.Sent.Bytes)))
		page.field("recovery", fmt.Sprintf("%d events recovered, %d requests, %d omitted by parents", s.Recovery.Recovered, s.Recovery.Requests, s.Recovery.Omitted))
	}
	page.field("waiting for", s.Waiting...)
	page.field("login", loginURL)

	page.table(len(s.Subscriptions), "SUBSCRIPTION", "READY", "DELIVERED", "GAPS", "WITHHELD")
	for _, sub := range s.Subscriptions {
		label := subscriptionLabel(sub.Type, sub.Filter) + publishersLabel(sub.Publishers)
		if sub.NarrowedTo != "" {
			label += " (narrowed to " + sub.NarrowedTo + ")"
		}
		page.row(label, sub.Ready, sub.Delivered, sub.Gaps, sub.Withheld)
	}
	page.allowances(s.Audience)
	if len(s.Durable) > 0 {
		page.row()
		page.durable(s.Durable)
	}
	page.table(len(s.Seats), "SEAT", "READY", "DEPTH", "CHILDREN", "RECEIVED", "OUTSIDE", "SPILL", "FORWARDED")
	for _, seat := range s.Seats {
		page.row(subscriptionLabel(seat.Type, seat.Credential), seat.Ready, seat.Depth, seat.Children, seat.Received, seat.Outside, seat.Spill, seat.Forwarded)
	}
	page.table(len(s.Feeds), "FEED", "TYPE", "PUBLISHED", "ROOTS", "STALLED")
	for _, feed := range s.Feeds {
		page.row(feed.Feed, feed.Type, feed.Published, feed.Roots, cmp.Or(strings.Join(feed.Stalled, ", "), "-"))
	}
	page.table(len(s.Drops), "DROPPED", "MESSAGES")
	for _, reason := range slices.Sorted(maps.Keys(s.Drops)) {
		page.row(reason, s.Drops[reason])
	}
	return page.Flush()
}

func publishersLabel(requirement string) string {
	if requirement == "" {
		return ""
	}
	return " (from publishers with " + requirement + ")"
}
