package main

import (
	"cmp"
	"context"
	"errors"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func newDurableCommand() *cobra.Command {
	ls := &cobra.Command{
		Use:     "ls",
		Short:   "List the names that sub --durable has used",
		Example: "  hedgerow durable ls --dir alice",
		Args:    cobra.NoArgs,
	}
	withNode(ls, func(ctx context.Context, client *api.Client, _ []string) error {
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		page := statusPage{tabwriter.NewWriter(ls.OutOrStdout(), 0, 0, 2, ' ', 0)}
		page.durable(status.Durable)
		return page.Flush()
	})
	rm := &cobra.Command{
		Use:     "rm NAME",
		Short:   "Forget a durable name, and how far it has read",
		Example: "  hedgerow durable rm alerts --dir alice",
		Args:    cobra.MatchAll(cobra.ExactArgs(1), notEmpty),
	}
	withNode(rm, func(ctx context.Context, client *api.Client, args []string) error {
		return client.Forget(ctx, args[0])
	})
	cmd := &cobra.Command{Use: "durable", Short: "List or forget the names of durable subscriptions", Example: ls.Example + "\n" + rm.Example}
	cmd.AddCommand(ls, rm)
	return cmd
}

func notEmpty(_ *cobra.Command, args []string) error {
	if args[0] == "" {
		return errors.New("the name is empty")
	}
	return nil
}

// withNode makes cmd use the node in --dir, or run one meanwhile.
func withNode(cmd *cobra.Command, use func(context.Context, *api.Client, []string) error) {
	var flags nodeFlags
	flags.addTo(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a, err := attach(cmd.Context(), &flags, loggerOf(cmd))
		if err != nil {
			return err
		}
		defer a.release(cmd)
		return use(cmd.Context(), a.Client, args)
	}
}

func (p statusPage) durable(names []report.DurableStatus) {
	if len(names) > 0 {
		p.row("DURABLE", "SUBSCRIPTION", "IN USE", "SAVED")
	}
	for _, d := range names {
		p.row(d.Name, subscriptionLabel(d.Type, d.Filter)+publishersLabel(d.Publishers), d.InUse, cmp.Or(d.Error, d.Saved.Local().Format(time.DateTime+" MST")))
	}
}
