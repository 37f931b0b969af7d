package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet"
)

func newTestnetCommand() *cobra.Command {
	var config testnet.Config
	cmd := &cobra.Command{
		Use:   "testnet",
		Short: "Run a whole network on this machine",
		Long: `Run a key server and many nodes on loopback, and publish events until stopped.
It prints commands that subscribe and publish as a guest of that network.

With --check it publishes each event once, compares what every subscriber got
with what a brute-force matcher expects, and fails on any difference.`,
		Example: `  hedgerow testnet
  hedgerow testnet --nodes 50 --routing flood --check --json
  hedgerow testnet --schema quakes.toml --events quakes.csv --processes`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runTestnet(cmd, config) },
	}
	flags := cmd.Flags()
	flags.IntVar(&config.Nodes, "nodes", 36, "how many nodes to run")
	flags.StringVar(&config.Dir, "dir", "", "`folder` for the network (default $HEDGEROW_DIR, else testnet in the config folder; temporary with --check)")
	flags.StringVar(&config.HTTP, "http", "", "loopback `address` that serves the topology (default a free port)")
	flags.StringVar(&config.SchemaFile, "schema", "", "schema `file` (default one for quakes)")
	flags.StringVar(&config.EventsFile, "events", "", "`file` of JSON Lines, a JSON array or CSV (default made-up events)")
	flags.StringVar(&config.Type, "type", "", "`name` of the events' type (default the schema's first)")
	flags.StringVar((*string)(&config.Routing), "routing", string(node.Multicredential), "routing `mode`: aggregate, multicredential or flood")
	flags.BoolVar(&config.Processes, "processes", false, "give every node a process of its own")
	flags.BoolVar(&config.Check, "check", false, "publish each event once, judge the deliveries and exit")
	flags.BoolVar(&config.JSON, "json", false, "print the check's report as JSON")
	cmd.AddCommand(newSimCommand())
	return cmd
}

func runTestnet(cmd *cobra.Command, config testnet.Config) (err error) {
	// A check leaves nothing behind unless asked, and so can run beside a live network.
	if !config.Check || config.Dir != "" {
		if config.Dir, err = stateDir(config.Dir, "testnet"); err != nil {
			return err
		}
	}
	if config.Executable, err = os.Executable(); err != nil {
		return fmt.Errorf("finding this program's own path: %w", err)
	}
	config.Stdout, config.Stderr, config.Log = cmd.OutOrStdout(), cmd.ErrOrStderr(), newLogger(cmd.ErrOrStderr())
	err = testnet.Run(cmd.Context(), config)
	if _, bad := errors.AsType[*testnet.ConfigError](err); bad {
		return usageError(err)
	}
	return err
}
