package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
	"github.com/hedgerow-p2p/hedgerow/internal/faults"
)

// addFaults gives the node command a hidden flag, with which a test network
// tells its processes which frames to lose.
func addFaults(cmd *cobra.Command, e *env.Env) {
	obeys := cmd.Flags().Bool("faults", false, "lose link frames as standard input says")
	cmd.Flags().Lookup("faults").Hidden = true
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		if !*obeys {
			return
		}
		links := new(faults.Links)
		e.WrapSender = faults.Drop(links.Lost)
		go func() {
			if err := links.Obey(cmd.InOrStdin()); err != nil {
				loggerOf(cmd).Warn(err.Error())
			}
		}()
	}
}

// addClockOffset adds a hidden flag, with which a test sets the clock of a node or
// a key server wrong.
func addClockOffset(flags *pflag.FlagSet, c *clock.Clock) {
	flags.Func("clock-offset", "", func(text string) error {
		offset, err := time.ParseDuration(text)
		*c = clock.New(func() time.Time { return time.Now().Add(offset) })
		return err
	})
	flags.Lookup("clock-offset").Hidden = true
}
