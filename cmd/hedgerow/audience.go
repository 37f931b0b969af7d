package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// removalWait is how long rm waits for a node to start before it does without.
const removalWait = 2 * time.Second

func newAudienceCommand() *cobra.Command {
	add, rm, ls := newAudienceAddCommand(), newAudienceRmCommand(), newAudienceLsCommand()
	cmd := &cobra.Command{
		Use:   "audience",
		Short: "Choose who can read what this member publishes with --audience",
		Long: `Keep this member's own list of readers for each type. "pub --audience" seals events
to their own keys, so that nobody else can read them, not even the key server.`,
		Example: add.Example + "\n" + rm.Example + "\n" + ls.Example,
	}
	cmd.AddCommand(add, rm, ls)
	return cmd
}

// filled takes so many arguments, none of them empty.
func filled(count int) cobra.PositionalArgs {
	return cobra.MatchAll(cobra.ExactArgs(count), func(_ *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return errors.New("an argument is empty")
		}
		return nil
	})
}

func newAudienceAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add TYPE NAME",
		Short: "Allow a member, and pin its key",
		Long: `Allow a member, pin the key that the key server has for it, and print that key's
fingerprint. Get the fingerprint from the member, whose "hedgerow status" shows
it: only that proves that the key server gave the right key.`,
		Example: "  hedgerow audience add quakes alice --fingerprint 3f9c-41d0-77ab-0e52-c8d1-96f4-2b60-a7e3",
		Args:    filled(2),
	}
	expected := cmd.Flags().String("fingerprint", "", "refuse any key but the one with this `fingerprint`")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if cmd.Flags().Changed("fingerprint") && *expected == "" {
			return errors.New("--fingerprint is empty")
		}
		return nil
	}
	withNode(cmd, func(ctx context.Context, client *api.Client, args []string) error {
		member, err := client.AddToAudience(ctx, args[0], args[1], *expected)
		if err != nil {
			return err
		}
		log := loggerOf(cmd)
		if member.Warning != "" {
			log.Warn(member.Warning)
		}
		if *expected == "" {
			log.Info(fmt.Sprintf(`compare this fingerprint with the one that "hedgerow status" shows %s`, member.Name))
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), member.Fingerprint)
		return err
	})
	return cmd
}

func newAudienceRmCommand() *cobra.Command {
	var flags nodeFlags
	cmd := &cobra.Command{
		Use:     "rm TYPE NAME",
		Short:   "Keep a member from all that is published from now on",
		Example: "  hedgerow audience rm quakes alice",
		Args:    filled(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			for {
				switch err := removeFromAudience(cmd, &flags, args[0], args[1]); {
				case errors.Is(err, context.Canceled):
					// Status 0 would say that the member is out.
					return fmt.Errorf("stopped, and %q may still be in the audience; run this again", args[1])
				case !errors.Is(err, node.ErrInUse):
					return err
				}
			}
		},
	}
	flags.addTo(cmd)
	return cmd
}

// removeFromAudience changes the folder itself if no node can start there, so
// that a removal never waits for the network.
func removeFromAudience(cmd *cobra.Command, flags *nodeFlags, typ, name string) error {
	log := loggerOf(cmd)
	joining, cancel := context.WithTimeout(cmd.Context(), removalWait)
	defer cancel()
	a, err := attach(joining, flags, log)
	if err == nil {
		defer a.release(cmd)
		return a.RemoveFromAudience(cmd.Context(), typ, name)
	}
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	config, err := flags.config(log)
	if err == nil {
		err = node.RemoveFromAudience(config, typ, name)
	}
	if err == nil {
		log.Warn("the change is in force, and the key server will hear of it when the node next runs")
	}
	return err
}

func newAudienceLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls TYPE",
		Short:   "List the members that are allowed, with their keys",
		Example: "  hedgerow audience ls quakes",
		Args:    filled(1),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with the keys in full")
	withNode(cmd, func(ctx context.Context, client *api.Client, args []string) error {
		members, err := client.ListAudience(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), members)
		}
		page := statusPage{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
		if len(members) > 0 {
			page.row("NAME", "STATUS", "KEY FINGERPRINT", "PEER", "ADDED")
		}
		for _, m := range members {
			status := "allowed"
			if m.Revoked {
				status = "revoked"
			}
			page.row(m.Name, status, m.Fingerprint, m.Peer, m.Added.Local().Format(time.DateTime+" MST"))
		}
		return page.Flush()
	})
	return cmd
}

func (p statusPage) allowances(a report.AudienceStatus) {
	p.table(len(a.AllowedBy), "ALLOWED BY", "TYPE", "AS OF")
	for _, allowed := range a.AllowedBy {
		p.row(allowed.Publisher, allowed.Type, a.AsOf.Local().Format(time.DateTime+" MST"))
	}
}
