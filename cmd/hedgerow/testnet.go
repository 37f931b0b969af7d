package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/node"
	"github.com/hedgerow-p2p/hedgerow/testnet/runner"
)

func newTestnetCommand() *cobra.Command {
	var config runner.Config
	cmd := &cobra.Command{
		Use:   "testnet",
		Short: "Run a whole network on this machine",
		Long: `Run a key server and many nodes on loopback, and publish events until stopped.
It prints commands that subscribe and publish as a guest of that network.

With --check it publishes each event once, compares what every subscriber got
with what a brute-force matcher expects, and fails on any difference.`,
		Example: `  hedgerow testnet
  hedgerow testnet --nodes 50 --routing flood --check --json
  hedgerow testnet --loss 10% --burst 4 --churn 2% --check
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
	flags.StringVar((*string)(&config.Gossip), "gossip", string(node.GossipPull), "`form` of recovery: pull, push, push-pull or off")
	flags.Var((*share)(&config.Loss), "loss", "share of link frames to drop, such as 0.05 or 5%")
	flags.Float64Var(&config.Burst, "burst", 0, "mean `number` of frames dropped in a row (default each on its own)")
	flags.Var((*share)(&config.Churn), "churn", "share of the nodes to kill and replace each second; publishers are spared")
	flags.DurationVar(&config.Partition, "partition", 0, "cut the network in two for this `long`: once in a check, else again and again")
	flags.DurationVar(&config.Duration, "duration", 0, "how `long` a check takes to publish (default at once; with faults, 10s more than --partition)")
	flags.BoolVar(&config.Processes, "processes", false, "give every node a process of its own")
	flags.BoolVar(&config.Check, "check", false, "publish each event once, judge the deliveries and exit")
	flags.BoolVar(&config.JSON, "json", false, "print the check's report as JSON")
	cmd.AddCommand(newSimCommand(), newSoakCommand())
	return cmd
}

func runTestnet(cmd *cobra.Command, config runner.Config) (err error) {
	// A check leaves nothing behind unless asked, and so can run beside a live network.
	if !config.Check || config.Dir != "" {
		config.Dir, err = stateDir(config.Dir, "testnet")
		if err != nil {
			return err
		}
	}
	config.Executable, err = os.Executable()
	if err != nil {
		return fmt.Errorf("finding this program's own path: %w", err)
	}
	config.Stdout, config.Stderr, config.Log = cmd.OutOrStdout(), cmd.ErrOrStderr(), loggerOf(cmd)
	err = runner.Run(cmd.Context(), config)
	if _, bad := errors.AsType[*runner.ConfigError](err); bad {
		return usageError(err)
	}
	return err
}
