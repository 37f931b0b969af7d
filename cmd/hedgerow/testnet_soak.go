package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/testnet/runner"
)

func newSoakCommand() *cobra.Command {
	options := runner.SoakOptions{Loss: 0.05}
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "Run real processes under faults for a long time",
		Long: `Run 15 processes and two cron jobs on loopback under frame loss and short epochs.
Keep killing, stopping, restarting and revoking members, and restore the key
server from a backup. It fails if an event is lost in silence, comes twice or is
not due, if a durable subscriber misses one that others have, or if the heap or
goroutines of a long-lived process grow.`,
		Example: `  hedgerow testnet soak
  hedgerow testnet soak --duration 3m --loss 10% --burst 4 --epoch 5s`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Executable, err = os.Executable()
			if err != nil {
				return fmt.Errorf("finding this program's own path: %w", err)
			}
			err = runner.Soak(cmd.Context(), options, cmd.OutOrStdout(), loggerOf(cmd))
			if _, bad := errors.AsType[*runner.ConfigError](err); bad {
				return usageError(err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&options.Duration, "duration", 20*time.Minute, "how `long` to publish")
	flags.DurationVar(&options.Epoch, "epoch", 20*time.Second, "how `long` keys last")
	flags.Var((*share)(&options.Loss), "loss", "share of link frames to drop, such as 0.05 or 5%")
	flags.Float64Var(&options.Burst, "burst", 2, "mean `number` of frames dropped in a row")
	return cmd
}
