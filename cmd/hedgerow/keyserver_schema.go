package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/keyserver"
)

func (d *keyserverDir) schemaCommand() *cobra.Command {
	var dryRun bool
	var retire []string
	cmd := &cobra.Command{
		Use:   "schema FILE",
		Short: "Change the network's schema",
		Long: `Replace the network's schema by FILE, and print what changes. FILE holds the
whole schema. It may add types and attributes, and change any setting. To retire
a type or attribute, leave it out of FILE and name it with --retire. A change
that would alter the meaning of a grant or rule is refused, and names it.

The keys are rotated, and running nodes follow without a restart. Events that
were published before are still read under the schema of their time.`,
		Example: `  hedgerow keyserver schema quakes.toml --dry-run
  hedgerow keyserver schema quakes.toml
  hedgerow keyserver schema quakes.toml --retire quakes.depth`,
		Args: cobra.ExactArgs(1),
		RunE: d.administer(func(cmd *cobra.Command, admin *keyserver.Admin, args []string) error {
			source, err := readSchemaSource(args[0])
			if err != nil {
				return usageError(err)
			}
			apply, outcome := admin.ChangeSchema, "the schema is now version %d, and the keys are rotated\n"
			if dryRun {
				apply, outcome = admin.CheckSchema, "nothing was changed; without --dry-run this becomes version %d\n"
			}
			change, err := apply(source, retire...)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			for _, line := range change.Changes {
				fmt.Fprintln(cmd.OutOrStdout(), line)
			}
			if len(change.Changes) == 0 {
				outcome = "nothing to change; the schema stays at version %d\n"
			}
			fmt.Fprintf(cmd.ErrOrStderr(), outcome, change.Version)
			return nil
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print what would change, and change nothing")
	cmd.Flags().StringArrayVar(&retire, "retire", nil,
		"retire the type or attribute of this `NAME`, which FILE leaves out: TYPE, TYPE.ATTRIBUTE or ATTRIBUTE")
	return cmd
}
