package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/keyserver"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func (d *keyserverDir) replicaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replica",
		Short: "Add, list and remove further key servers, or promote one",
		Long: `A replica follows the primary and issues keys, so that the network works on while
the primary is down. It holds the master key: guard it as you do the primary.`,
		Example: `  hedgerow keyserver replica add second > second.token
  hedgerow keyserver run --follow-file second.token --announce keys2.example.org:4100   # on the other machine`,
	}
	cmd.AddCommand(d.replicaAddCommand(), d.replicaListCommand(), d.replicaRemoveCommand(), d.replicaPromoteCommand())
	return cmd
}

func (d *keyserverDir) replicaAddCommand() *cobra.Command {
	var staleAfter time.Duration
	cmd := &cobra.Command{
		Use:     "add NAME",
		Short:   "Print the token with which one replica can join",
		Example: `  hedgerow keyserver replica add second --stale-after 6h`,
		Args:    cobra.ExactArgs(1),
		RunE: d.inFolder(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			if staleAfter == 0 {
				return usageError(errors.New("--stale-after must be at least 1s"))
			}
			token, err := admin.AddReplica(args[0], staleAfter)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.ErrOrStderr(), "whoever uses this token, once and within an hour, gets the master key; send it privately\n"+
				"next, on the replica's machine: `hedgerow keyserver run --follow-file FILE`")
			if admin.LoopbackOnly() {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning: the token works only on this machine; run the primary with --listen or --announce to reach others")
			}
			return printSecret(cmd, token, fmt.Sprintf("run `hedgerow keyserver replica rm %q`, and add it again", args[0]))
		}),
	}
	cmd.Flags().DurationVar(&staleAfter, "stale-after", keyserver.DefaultStaleAfter, "how long it issues keys without word from the primary")
	return cmd
}

func (d *keyserverDir) replicaListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the replicas",
		Example: `  hedgerow keyserver replica ls --json`,
		Args:    cobra.NoArgs,
		RunE: d.inFolder(func(cmd *cobra.Command, admin *keyserver.Admin, _ []string) error {
			replicas, err := admin.Replicas()
			if err != nil {
				return err
			}
			if asJSON {
				encoded, err := json.Marshal(replicas)
				if err != nil {
					return err
				}
				return printJSON(cmd.OutOrStdout(), encoded)
			}
			page := statusPage{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
			page.row("NAME", "STATUS", "STALE AFTER", "ADDRESSES")
			for _, r := range replicas {
				page.row(r.Name, r.Status(time.Now()), r.StaleAfter, cmp.Or(strings.Join(r.Addrs, " "), "-"))
			}
			return page.Flush()
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (d *keyserverDir) replicaRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME",
		Short: "Stop a replica from following, and nodes from using it",
		Long: `Stop a replica from following, and nodes from using it.

This does not take back the master key. If the replica was stolen or broken
into, follow this with "rekey".`,
		Example: `  hedgerow keyserver replica rm second`,
		Args:    cobra.ExactArgs(1),
		RunE: d.inFolder(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			removed, err := admin.RemoveReplica(args[0])
			switch {
			case err != nil:
				return err
			case removed.Joined.IsZero():
				fmt.Fprintf(cmd.ErrOrStderr(), "removed %q; its token was never used, and is void\n", removed.Name)
			default:
				fmt.Fprintf(cmd.ErrOrStderr(), "removed %q, but it still holds the master key, from which all keys derive, rotated ones too\n"+
					"destroy its folder and its backups; if anybody else may have them, run `hedgerow keyserver rekey --recovery-file FILE`\n", removed.Name)
			}
			return nil
		}),
	}
}

func (d *keyserverDir) replicaPromoteCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "promote",
		Short: "Make this stopped replica the primary, in place of one that is lost",
		Long: `Make the stopped replica in --dir the primary, void open invites and rotate. It
keeps its address, so nodes and other replicas follow by themselves. Never start
the old primary again.`,
		Example: `  hedgerow keyserver replica promote --dir second && hedgerow keyserver run --dir second`,
		Args:    cobra.NoArgs,
		RunE: d.run(func(cmd *cobra.Command, dir string, _ []string) error {
			heard, err := keyserver.Promote(dir)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "%s is now the primary; repeat any change made after %s, above all a revoke\n"+
				"next: `hedgerow keyserver run`; never start the old primary again\n", dir, display.LocalTime(heard))
			return nil
		}),
	}
}

// followFlags are how `run` is given a replica's token.
type followFlags struct{ token, file string }

func (f *followFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.token, "follow", "", "`token` with which to become a replica, on the first run (default $HEDGEROW_FOLLOW)")
	cmd.Flags().StringVar(&f.file, "follow-file", "", "`file` that holds that token, which keeps it out of ps")
}

func (f *followFlags) read() (string, error) {
	if f.file == "" {
		return cmp.Or(f.token, os.Getenv("HEDGEROW_FOLLOW")), nil
	}
	if f.token != "" {
		return "", errors.New("give --follow or --follow-file, not both")
	}
	return readToken("--follow-file", f.file)
}

func (p statusPage) replication(s report.Status) {
	if r := s.Replica; r != nil {
		p.field("replica", r.Name)
		p.field("primary", r.Primary, r.Trouble)
		p.field("last heard", display.LocalTime(r.Heard))
		p.field("issues until", cmp.Or(r.Stopped, display.LocalTime(r.IssuesUntil)))
	}
	var lines []string
	for _, r := range s.Replicas {
		lines = append(lines, r.Name+", last heard in this run: "+display.LocalTime(r.Heard))
	}
	p.field("replicas", lines...)
}
