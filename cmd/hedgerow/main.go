// Hedgerow is publish/subscribe by content, without a broker, for parties who
// do not trust each other. Run "hedgerow help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// signalEcho is how long a repeated signal counts as the first one. Tools such
// as timeout(1) signal a process and then its whole group.
const signalEcho = 250 * time.Millisecond

var stopSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

func main() {
	// A closed pipe must not kill the process, since others may share its node.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	// With the handler gone, a second signal ends the process at once.
	context.AfterFunc(ctx, func() { time.AfterFunc(signalEcho, stop) })

	// A terminal that closes may hang up more than once, so this handler stays.
	// Under nohup there is none.
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP)
	}

	os.Exit(execute(ctx, newRootCommand()))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "hedgerow",
		Short: "Publish and subscribe by content, without a broker",
		Long: `Hedgerow is publish/subscribe by content, without a broker. Subscribers relay
events for one another, and can read only those that their grant covers.

Exit status: 0 done, 1 failed or some records bad, 2 bad usage, schema, grant or
filter, 3 denied, 4 done with gaps.`,
		Example: `  # Try it on a local network
  hedgerow testnet

  # Start a network of your own, join it, and use it
  hedgerow keyserver init --schema quakes.toml
  hedgerow keyserver run
  hedgerow node --invite "$(hedgerow keyserver invite alice --publish quakes --subscribe quakes)"
  hedgerow sub quakes 'mag >= 4.5'
  hedgerow pub quakes -m '{"mag": 5.1, "net": "ak"}'`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addLogFlags(root)
	root.AddCommand(
		newKeyserverCommand(), newNodeCommand(), newPubCommand(), newSubCommand(), newDurableCommand(), newTokenCommand(),
		newSchemaCommand(), newStatusCommand(), newDoctorCommand(), newTopologyCommand(), newTestnetCommand(), newAudienceCommand(), newTPMCommand(),
		newVersionCommand(),
	)
	acceptDays(root)
	addSettings(root)
	addCompletions(root)
	return root
}

// execute runs the command line, reports any error and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	ctx, streams := stdio.Open(ctx, root.OutOrStdout(), root.ErrOrStderr())
	defer streams.Stop()
	defer streams.Err.Flush()
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)

	// Whatever cobra refuses before a command runs is bad usage.
	var ran bool
	eachCommand(root, func(cmd *cobra.Command) {
		run := cmd.RunE
		if !cmd.Runnable() {
			cmd.Args, cmd.RunE = noSubcommand, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		} else if run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				ran = true
				return run(cmd, args)
			}
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil || ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return exitDone
	}
	if _, explained := errors.AsType[*exitError](err); !ran && !explained {
		err = usageError(fmt.Errorf("%w\nusage: %s\nsee: %s --help", err, cmd.UseLine(), cmd.CommandPath()))
	}
	reportError(root.ErrOrStderr(), err)
	return exitStatus(err)
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, visit)
	}
}

// noSubcommand refuses a word that names none of a group's commands. Left to
// itself, cobra would print the group's help and succeed.
func noSubcommand(group *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, cmd := range group.Commands() {
		names = append(names, cmd.Name())
	}
	return fmt.Errorf("unknown command %q; %s", args[0], input.Suggest(args[0], names))
}
