//go:build !race

package sim

// The slow tests go on from these.
const (
	randomRuns   = 30
	quickStories = 20
)
