package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
)

// withDays is a duration flag that also takes "7d".
type withDays struct{ pflag.Value }

func (v withDays) Set(text string) error {
	d, err := input.ParseDuration(text)
	if err != nil {
		return err
	}
	return v.Value.Set(d.String())
}

// acceptDays makes every duration flag a withDays.
func acceptDays(root *cobra.Command) {
	eachCommand(root, func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() != "duration" {
				return
			}
			flag.Value = (withDays{flag.Value})
			if flag.DefValue == "0s" {
				flag.DefValue = "0" // The help leaves out this default.
			}
		})
	})
}
