package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/internal/page"
	"github.com/hedgerow-p2p/hedgerow/internal/trouble"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what a running node or key server is doing",
		Long: `Show what a running node or key server is doing. Whatever is wrong comes first;
"hedgerow doctor" looks deeper.

The login URL opens the HTTP API in a browser. It holds the API's token, so leave
it out of bug reports; --json does.`,
		Example: `  hedgerow status --dir alice
  hedgerow status --verbose
  hedgerow status --json | jq .drops`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	verbose := cmd.Flags().BoolP("verbose", "v", false, "also show ids, each seat, traffic and drops")
	return inspect(cmd, []string{"node", "keyserver"}, func(ctx context.Context, client *api.Client) error {
		var answer json.RawMessage
		if err := client.GetJSON(ctx, "/v1/status?refresh=true", &answer); err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), answer)
		}
		var status report.Status
		if err := json.Unmarshal(answer, &status); err != nil {
			return err
		}
		landing := page.Path
		if status.Role == "keyserver" {
			landing = "/v1/status"
		}
		return writeStatus(cmd.OutOrStdout(), status, client.LoginURL(landing), *verbose)
	})
}

// statusPage writes aligned columns, in which all text stays text.
type statusPage struct{ *tabwriter.Writer }

func (p statusPage) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = display.Printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(p, strings.Join(texts, "\t"))
}

// verdict opens the status: who this is, and all that is wrong.
func (p statusPage) verdict(s report.Status) {
	who := s.Role + " " + s.Name
	switch {
	case s.Token != "":
		who = "token " + s.Token
	case s.Relay:
		who = "relay " + s.Name
	case s.Replica != nil:
		who = "key server replica " + s.Replica.Name
	case s.Role == "keyserver":
		who = "key server"
	case s.Role != "node":
		who = s.Role
	}
	troubles := trouble.InStatus(s, time.Now())
	if len(troubles) == 0 {
		p.row(who + ": ok")
		return
	}
	p.row(who + ": needs attention")
	for _, t := range troubles {
		p.row("  ! " + t.What)
		p.row("    " + t.Cure)
	}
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

func writeStatus(w io.Writer, s report.Status, loginURL string, verbose bool) error {
	page := statusPage{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	page.verdict(s)
	page.row()
	page.summary(s)
	if verbose && s.Token == "" {
		page.internals(s)
	}
	page.field("login", loginURL)

	// A filter may be long, so it comes last.
	page.table(len(s.Subscriptions), "RECEIVED", "FILTERED OUT", "WITHHELD", "DELIVERED", "GAPS", "SUBSCRIPTION")
	for _, sub := range s.Subscriptions {
		label := display.Subscription(sub.Type, sub.Filter) + publishersLabel(sub.Publishers)
		if sub.NarrowedTo != "" {
			label += " (narrowed to " + sub.NarrowedTo + ")"
		}
		page.row(sub.Received, sub.FilteredOut, sub.Withheld, sub.Delivered, sub.Gaps, label)
	}
	page.table(len(s.Feeds), "PUBLISHING", "EVENTS", "ROOTS", "PATTERNS")
	for _, feed := range s.Feeds {
		if verbose {
			feed.Type += " (feed " + feed.Feed + ")"
		}
		page.row(feed.Type, feed.Published, feed.Roots, feed.Patterns)
	}
	page.allowances(s.Audience)
	if len(s.Durable) > 0 {
		page.row()
		page.durable(s.Durable)
	}
	page.table(len(s.Views), "LATEST", "VALUES", "CLIENTS", "VIEW")
	for _, v := range s.Views {
		page.row(v.Attribute, v.Keys, v.Clients, display.Subscription(v.Type, v.Filter)+publishersLabel(v.Publishers))
	}
	if !verbose {
		page.trees(s.Seats)
		return page.Flush()
	}
	page.table(len(s.Seats), "SEAT", "PARENT", "READY", "DEPTH", "CHILDREN", "RECEIVED", "OUTSIDE", "SPILL", "FORWARDED")
	for _, seat := range s.Seats {
		page.row(display.Subscription(seat.Type, seat.Credential), parentOf(seat), seat.Ready, seat.Depth, seat.Children, seat.Received, seat.Outside, seat.Spill, seat.Forwarded)
	}
	page.table(len(s.Drops), "DROPPED", "MESSAGES")
	for _, reason := range slices.Sorted(maps.Keys(s.Drops)) {
		page.row(reason, s.Drops[reason])
	}
	return page.Flush()
}

func (p statusPage) summary(s report.Status) {
	var addrs []string
	for _, addr := range s.Addrs {
		addrs = append(addrs, strings.TrimSuffix(addr, "/p2p/"+s.Peer))
	}
	p.field("addresses", addrs...)
	switch {
	case len(s.Circuits) > 0:
		p.field("reached", "through "+strings.Join(s.Circuits, ", "))
	case s.Reachability == "public":
		p.field("reached", "directly")
	}
	if s.Role == "keyserver" {
		p.row("members", s.Members)
		p.row("recovery key", cmp.Or(s.RecoveryKey, "none, so "+noRecoveryKey))
		if !s.Rekeyed.IsZero() {
			p.row("rekeyed", display.LocalTime(s.Rekeyed))
		}
	}
	p.replication(s)
	if !s.KeysUntil.IsZero() {
		p.field("keys until", display.LocalTime(s.KeysUntil)+" ("+humanize.Time(s.KeysUntil)+")")
	}
	if s.Sealed.TPM != "" {
		p.field("sealed to", s.Sealed.TPM+", PCRs "+s.Sealed.PCRs)
	}
	p.field("may subscribe", s.SubscribeGrants...)
	p.field("may publish", s.PublishGrants...)
	if s.Log.Limit > 0 {
		p.field("log", humanize.IBytes(uint64(s.Log.Bytes))+" of "+humanize.IBytes(uint64(s.Log.Limit)))
	}
	p.field("fingerprint", s.Audience.Fingerprint)
}

func (p statusPage) internals(s report.Status) {
	p.field("peer", s.Peer)
	p.field("network", s.Network)
	p.field("routing", s.Routing)
	p.row("epoch", fmt.Sprintf("%d, generation %d", s.Epoch, s.Generation))
	if s.Sent.Frames > 0 {
		p.field("sent", fmt.Sprintf("%d frames, %s", s.Sent.Frames, humanize.IBytes(s.Sent.Bytes)))
		p.field("recovery", fmt.Sprintf("%d events recovered, %d requests, %d omitted by parents", s.Recovery.Recovered, s.Recovery.Requests, s.Recovery.Omitted))
	}
}

// trees sums up the seats, of which there may be hundreds, in a row for each type.
func (p statusPage) trees(seats []report.SeatStatus) {
	const maxParents = 3
	byType := map[string][]report.SeatStatus{}
	for _, seat := range seats {
		byType[seat.Type] = append(byType[seat.Type], seat)
	}
	p.table(len(byType), "TREES", "SEATS", "CHILDREN", "RECEIVED", "FORWARDED", "FED BY")
	for _, typ := range slices.Sorted(maps.Keys(byType)) {
		var sum report.SeatStatus
		var parents []string
		byGrant := 0
		for _, seat := range byType[typ] {
			if seat.Attribute == report.GrantTree {
				byGrant++
			}
			sum.Children, sum.Received, sum.Forwarded = sum.Children+seat.Children, sum.Received+seat.Received, sum.Forwarded+seat.Forwarded
			parents = append(parents, parentOf(seat))
		}
		parents = slices.Compact(slices.Sorted(slices.Values(parents)))
		if len(parents) > maxParents {
			parents = append(parents[:maxParents], fmt.Sprintf("%d more", len(parents)-maxParents))
		}
		count := strconv.Itoa(len(byType[typ]))
		if byGrant > 0 {
			count += fmt.Sprintf(" (%d in the grant tree)", byGrant)
		}
		p.row(typ, count, sum.Children, sum.Received, sum.Forwarded, strings.Join(parents, ", "))
	}
}

func parentOf(seat report.SeatStatus) string {
	if seat.Parent == "" && !seat.Ready {
		return "(searching)"
	}
	return cmp.Or(seat.Parent, "(publishers)")
}

func publishersLabel(requirement string) string {
	if requirement == "" {
		return ""
	}
	return " (from publishers with " + requirement + ")"
}
