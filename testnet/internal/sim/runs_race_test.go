//go:build race

package sim

// A simulation has one goroutine, so the race detector has little to find in it.
const (
	randomRuns   = 10
	quickStories = 10
)
