package sim

import "github.com/hedgerow-p2p/hedgerow/internal/wire"

// These are the simpler policies that the benchmark compares with the router's own.

// weighUniformly gives every peer the same chance of being asked, whatever its link and its place in the tree.
func weighUniformly(int, func() float64) float64 { return 1 }

// askUncoded asks for exactly the signed pieces that are missing, and for no recoded or spare ones.
func askUncoded(shortage *wire.Shortage, _ float64) { shortage.Signed = true }
