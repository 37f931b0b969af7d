package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func (d *keyserverDir) auditCommand() *cobra.Command {
	var query keyserver.AuditQuery
	var asJSON, verify bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List who was invited, granted and issued what, and when",
		Long: `List who was invited, granted and issued what, oldest first.

The log keeps the latest 100,000 changes and as many issues of keys. A change is
written together with its entry. An issue is written before its keys are sent.

Each entry names its actor: a member, "@server", or "@local:USER" for a command in
the key server's folder. Entries are chained by hash. --verify checks the chain, and
exits with status 1 if an entry has been altered or removed.`,
		Example: `  hedgerow keyserver audit --member alice --since 24h
  hedgerow keyserver audit --json | jq 'select(.action == "revoke")'
  hedgerow keyserver audit --verify`,
		Args: cobra.NoArgs,
		RunE: d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, _ []string) error {
			if verify {
				return verifyAudit(cmd, admin, query, asJSON)
			}
			entries, err := admin.Audit(query)
			switch {
			case err != nil:
				return err
			case len(entries) == 0:
				fmt.Fprintln(cmd.ErrOrStderr(), "the audit log has no such entries")
				return nil
			case asJSON:
				return writeJSONLines(cmd.OutOrStdout(), entries...)
			}
			return writeAuditTable(cmd.OutOrStdout(), entries)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON Lines")
	cmd.Flags().BoolVar(&verify, "verify", false, "check the chain of hashes, in place of listing")
	cmd.Flags().StringVar(&query.Member, "member", "", "only what concerns the member with this `name`, or was done by it")
	cmd.Flags().Var(moment{at: &query.Since, ago: true}, "since", "only entries from this date, RFC 3339 time or duration ago")
	return cmd
}

func verifyAudit(cmd *cobra.Command, admin *keyserver.Admin, query keyserver.AuditQuery, asJSON bool) error {
	if query != (keyserver.AuditQuery{}) {
		return usageError(errors.New("--verify checks the whole log; leave --member and --since out"))
	}
	check, err := admin.VerifyAudit()
	if err != nil {
		return err
	}
	w := cmd.OutOrStdout()
	switch {
	case asJSON:
		err = writeJSONLines(w, check)
	case len(check.Faults) > 0:
		_, err = fmt.Fprintln(w, printableLines(strings.Join(check.Faults, "\n")))
	case check.Unchained > 0:
		_, err = fmt.Fprintf(w, "%d entries are sound, and %d of an earlier release cannot be checked until the next entry chains them\n",
			check.Entries-check.Unchained, check.Unchained)
	default:
		_, err = fmt.Fprintf(w, "all %d entries are sound; the latest change has the hash %s\n", check.Entries, cmp.Or(check.Head, "-"))
	}
	if err == nil && len(check.Faults) > 0 {
		return errors.New("the audit log is not as it was written; compare it with a replica's or a backup's")
	}
	return err
}

func writeJSONLines[T any](w io.Writer, values ...T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, value := range values {
		if err := encoder.Encode(value); err != nil {
			return err
		}
	}
	return nil
}

func writeAuditTable(w io.Writer, entries []keyserver.AuditEntry) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TIME\tACTOR\tACTION\tMEMBER\tDETAIL")
	for _, e := range entries {
		if e.Detail == "" && e.Peer != "" {
			e.Detail = "peer " + e.Peer.String()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", e.Time.Format(time.RFC3339), display.Printable(cmp.Or(e.Actor, "-")), display.Printable(e.Action),
			display.Printable(cmp.Or(e.Member, "-")), display.Printable(e.Detail))
	}
	return table.Flush()
}
