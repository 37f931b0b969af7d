package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/api"
	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/node/report"
)

func newDurableCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "durable", Short: "See how far durable names and groups have come, and deal with their dead letters"}
	var examples []string
	for _, sub := range []*cobra.Command{
		newDurableLsCommand(), newDurableDeadCommand(), newDurableRetryCommand(), newDurableDiscardCommand(), newDurableRmCommand(),
	} {
		cmd.AddCommand(sub)
		examples = append(examples, sub.Example)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}

func newDurableLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List the names that sub --durable and --group have used, and how far each is behind",
		Example: "  hedgerow durable ls --dir alice",
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	withNode(cmd, func(ctx context.Context, client *api.Client, _ []string) error {
		status, err := client.Status(ctx)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), append([]report.DurableStatus{}, status.Durable...))
		}
		page := statusPage{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
		page.durable(status.Durable)
		return page.Flush()
	})
	return cmd
}

func newDurableDeadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "dead NAME",
		Short:   "Print the events that have used up their tries, as envelopes in JSON Lines",
		Example: "  hedgerow durable dead mailers | jq '{id, reason, data}'",
		Args:    filled(1),
	}
	withNode(cmd, func(ctx context.Context, client *api.Client, args []string) error {
		for letter, err := range client.DeadLetters(ctx, args[0]) {
			var line []byte
			if err == nil {
				line, err = letter.AppendJSON(nil)
			}
			if err == nil {
				err = stdio.Of(ctx).Out.WriteLine(append(line, '\n'))
			}
			if errors.Is(err, stdio.ErrUnread) {
				return nil
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	return cmd
}

func newDurableRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "retry NAME [ID]...",
		Short:   "Give dead letters their tries again: those with these ids, or else all",
		Example: "  hedgerow durable retry mailers",
		Args:    cobra.MatchAll(cobra.MinimumNArgs(1), notEmpty),
	}
	editDeadLetters(cmd, (*api.Client).RetryDeadLetters, "will be tried again")
	return cmd
}

func newDurableDiscardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "discard NAME {ID... | --all}",
		Short:   "Delete dead letters for good",
		Example: "  hedgerow durable discard mailers 17 18",
	}
	all := cmd.Flags().Bool("all", false, "delete all of the name's dead letters")
	_ = cmd.Flags().SetAnnotation("all", typedOnlyMark, []string{})
	cmd.Args = cobra.MatchAll(cobra.MinimumNArgs(1), notEmpty, func(_ *cobra.Command, args []string) error {
		if *all == (len(args) > 1) {
			return errors.New(`give either the ids that "hedgerow durable dead" shows, or --all`)
		}
		return nil
	})
	editDeadLetters(cmd, (*api.Client).DiscardDeadLetters, "deleted")
	return cmd
}

// editDeadLetters makes cmd take a durable name and the ids of dead letters.
func editDeadLetters(cmd *cobra.Command, edit func(*api.Client, context.Context, string, []uint64) (int, error), outcome string) {
	withNode(cmd, func(ctx context.Context, client *api.Client, args []string) error {
		var ids []uint64
		for _, text := range args[1:] {
			id, err := strconv.ParseUint(text, 10, 64)
			if err != nil {
				return usageError(fmt.Errorf(`%.40q is not the id of a dead letter; "hedgerow durable dead %s" shows them`, text, args[0]))
			}
			ids = append(ids, id)
		}
		count, err := edit(client, ctx, args[0], ids)
		if err == nil {
			loggerOf(cmd).Info(display.Plural(count, "dead letter") + " " + outcome)
		}
		return err
	})
}

func newDurableRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rm NAME",
		Short:   "Forget a durable name, how far it has read, and its dead letters",
		Example: "  hedgerow durable rm alerts --dir alice",
		Args:    cobra.MatchAll(cobra.ExactArgs(1), notEmpty),
	}
	withNode(cmd, func(ctx context.Context, client *api.Client, args []string) error {
		return client.Forget(ctx, args[0])
	})
	return cmd
}

func notEmpty(_ *cobra.Command, args []string) error {
	if args[0] == "" {
		return errors.New("the name is empty")
	}
	return nil
}

func (p statusPage) durable(names []report.DurableStatus) {
	if len(names) > 0 {
		p.row("DURABLE", "SUBSCRIPTION", "IN USE", "SAVED", "BEHIND", "UNACKED", "DEAD")
	}
	for _, d := range names {
		use := strconv.FormatBool(d.InUse)
		if d.Workers > 0 {
			use = display.Plural(d.Workers, "worker")
		}
		p.row(d.Name, display.Subscription(d.Type, d.Filter)+publishersLabel(d.Publishers), use,
			cmp.Or(d.Error, d.Saved.Local().Format(time.DateTime+" MST")), display.Seconds(d.BehindSeconds), d.Unacknowledged, d.Dead)
	}
}
