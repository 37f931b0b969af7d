//go:build race

package sim

// A simulation has one goroutine, so the race detector has little to find in it.
const (
	randomRuns   = 4
	quickStories = 3
)
