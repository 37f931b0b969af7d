package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/testnet/runner"
)

// simMemory is the heap size past which a simulation collects more often.
const simMemory = 3 << 30

func newSimCommand() *cobra.Command {
	var simulation runner.Simulation
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Simulate a large network",
		Long: `Run the nodes' own tree, routing and recovery logic in virtual time, and measure
it. libp2p, the directory, the key server, disks and, above 500 subscribers, the
encryption of connection requests are stand-ins. The same flags always give the
same result. It fails if a tree breaks a rule or an event is lost in silence.`,
		Example: `  hedgerow testnet sim --subscribers 10000 --workload wide --json
  hedgerow testnet sim --workload same --order burst --kill 0.2 --seed 7
  hedgerow testnet sim --subscribers 200 --loss 0.1 --burst 4 --churn 0.02`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runSim(cmd, simulation, asJSON) },
	}
	flags := cmd.Flags()
	flags.IntVar(&simulation.Subscribers, "subscribers", 1000, "how many subscribers join")
	flags.StringVar(&simulation.Workload, "workload", "wide", "`kind` of subscribers: wide, narrow, threshold, symbols, same, boxes or grants")
	flags.StringVar(&simulation.Order, "order", "random", "`order` of joins: random, finest (first) or burst (all at once)")
	flags.Uint64Var(&simulation.Seed, "seed", 1, "`number` that decides everything random")
	flags.StringVar((*string)(&simulation.Mode), "routing", "multicredential", "routing `mode`: aggregate, multicredential or flood")
	flags.IntVar(&simulation.Degree, "degree", 4, "children with its own credential that a seat takes")
	flags.IntVar(&simulation.Relays, "relays", 0, "how many relays join first")
	flags.IntVar(&simulation.Events, "events", 64, "events published in each phase")
	flags.DurationVar(&simulation.Latency, "latency", 20*time.Millisecond, "mean delay one way")
	flags.IntVar(&simulation.Payload, "payload", 0, "`bytes` in each event beside its attributes")
	flags.DurationVar(&simulation.Duration, "duration", 0, "how long the first events take to go out (default 10s with --loss or --churn)")
	flags.Float64Var(&simulation.Loss, "loss", 0, "`share` of overlay frames that are dropped")
	flags.Float64Var(&simulation.Burst, "burst", 0, "mean `number` of frames dropped in a row (default: each on its own)")
	flags.BoolVar(&simulation.Uneven, "uneven", false, "put nearly all the loss on a quarter of the links")
	flags.Float64Var(&simulation.Churn, "churn", 0, "`share` of subscribers replaced each second; half die and half leave")
	flags.StringVar((*string)(&simulation.Recovery.Form), "gossip", "pull", "`form` of recovery: pull, push, push-pull or off")
	flags.IntVar(&simulation.Recovery.FanIn, "fan-in", 1, "partners that a seat asks at once")
	flags.IntVar(&simulation.Recovery.FanOut, "fan-out", 2, "partners that push to a seat")
	flags.Float64Var(&simulation.Kill, "kill", 0, "`share` of subscribers that then die at once, without a word")
	flags.Float64Var(&simulation.Leave, "leave", 0, "`share` of subscribers that then unsubscribe at once")
	flags.DurationVar(&simulation.Partition, "partition", 0, "how long the network is then cut in two")
	flags.BoolVar(&asJSON, "json", false, "print the result as JSON")
	cmd.AddCommand(newSimRecoveryCommand())
	return cmd
}

func newSimRecoveryCommand() *cobra.Command {
	var subscribers, seeds int
	var plotFile string
	cmd := &cobra.Command{
		Use:   "recovery",
		Short: "Measure recovery under loss and churn",
		Long: `Print success rate, overhead and latency under loss and churn as Markdown tables,
with what recovery costs without loss and what polarized partners and coding save.
It takes a few minutes.`,
		Example: "  hedgerow testnet sim recovery --plot recovery.svg",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			collectLess()
			plot, err := runner.BenchmarkRecovery(cmd.Context(), subscribers, seeds, cmd.OutOrStdout())
			if _, bad := errors.AsType[*runner.ConfigError](err); bad {
				return usageError(err)
			}
			if err != nil || plotFile == "" {
				return err
			}
			return os.WriteFile(plotFile, plot, 0o644)
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&subscribers, "subscribers", 100, "how many subscribers each network has")
	flags.IntVar(&seeds, "seeds", 5, "how many networks each figure is the mean of")
	flags.StringVar(&plotFile, "plot", "", "write a plot of the first table to this SVG `file`")
	return cmd
}

// collectLess suits a simulation: its members are all live memory, and tracing
// them often is most of the cost.
func collectLess() {
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(simMemory)
}

func runSim(cmd *cobra.Command, simulation runner.Simulation, asJSON bool) error {
	collectLess()
	result, err := runner.Simulate(cmd.Context(), simulation)
	if _, bad := errors.AsType[*runner.ConfigError](err); bad {
		return usageError(err)
	}
	if err != nil {
		return fmt.Errorf("the simulation has no result: %w", err)
	}
	if asJSON {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(result)
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), describeSim(result))
	}
	if result.Violations > 0 {
		return fmt.Errorf("%d violations, among them:\n  %s", result.Violations, strings.Join(result.Problems, "\n  "))
	}
	return err
}

func describeSim(r runner.SimulationResult) string {
	var text strings.Builder
	row := func(name, format string, args ...any) {
		fmt.Fprintf(&text, "%-18s %s\n", name, fmt.Sprintf(format, args...))
	}
	row("subscribers", "%d, in %d seats", r.Subscribers, r.Seats)
	if r.GrantSeats > 0 {
		row("in the grant tree", "%d seats", r.GrantSeats)
	}
	row("roots", "%d (floor %d)", r.Roots, r.RootFloor)
	row("depth", "%d at p99, %d at most", r.DepthP99, r.DepthMax)
	row("requests per join", "%.1f", r.RequestsPerJoin)
	row("links per peer", "%d at most", r.LinksMax)
	row("copies per event", "%d by the publisher, %d by the busiest subscriber", r.CopiesPublisher, r.CopiesBusiest)
	row("unwanted events", "%.1f%% (spill %.1f%%)", 100*r.Unwanted, 100*r.Spill)
	if repair := r.Repair; repair != nil {
		row("repair", "%.2f s; %d roots (floor %d), depth %d at most, %d gaps", repair.Seconds, repair.Roots, repair.RootFloor, repair.DepthMax, repair.Gaps)
	}
	row("success rate", "%.6g, with %d duplicates and %d gaps", r.SuccessRate, r.Duplicates, r.Gaps)
	row("recovered", "%d events", r.Recovered)
	row("overhead", "%.1f frames per event", r.Overhead)
	row("latency", "%.0f ms, deviation %.0f ms", r.LatencyMean, r.LatencyDeviation)
	row("violations", "%d", r.Violations)
	return text.String()
}
