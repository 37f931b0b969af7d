package runner

import (
	"context"
	"fmt"
	"io"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/sim"
)

// A Simulation describes a run of `hedgerow testnet sim`.
type Simulation = sim.Options

// SimulationResult is what that command prints.
type SimulationResult = sim.Result

// Simulate runs the nodes' own tree and routing logic in virtual time, with
// stand-ins for libp2p, the directory, the key server and disks. A Simulation that is
// out of range gives a *ConfigError.
func Simulate(ctx context.Context, simulation Simulation) (SimulationResult, error) {
	if err := simulation.Check(); err != nil {
		return SimulationResult{}, &ConfigError{err}
	}
	return sim.Run(ctx, simulation)
}

// BenchmarkRecovery simulates networks of some size under loss and churn, with
// several seeds. It writes Markdown tables as it goes, and returns an SVG plot.
func BenchmarkRecovery(ctx context.Context, subscribers, seeds int, tables io.Writer) (plot []byte, err error) {
	if subscribers < 1 || subscribers > 1000 || seeds < 1 || seeds > 100 {
		return nil, &ConfigError{fmt.Errorf("subscribers go from 1 to 1000, and seeds from 1 to 100; got %d and %d", subscribers, seeds)}
	}
	return sim.Benchmark(ctx, subscribers, seeds, tables)
}
