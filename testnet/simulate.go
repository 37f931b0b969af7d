package testnet

import (
	"context"

	"github.com/hedgerow-p2p/hedgerow/testnet/internal/sim"
)

// A Simulation describes a run of `hedgerow testnet sim`.
type Simulation = sim.Options

// SimulationResult is what that command prints.
type SimulationResult = sim.Result

// Simulate runs the nodes' own tree and routing logic in virtual time, with
// stand-ins for libp2p, the directory and the key server. A Simulation that is
// out of range gives a *ConfigError.
func Simulate(ctx context.Context, simulation Simulation) (SimulationResult, error) {
	if err := simulation.Check(); err != nil {
		return SimulationResult{}, &ConfigError{err}
	}
	return sim.Run(ctx, simulation)
}
