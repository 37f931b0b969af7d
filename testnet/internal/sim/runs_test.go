//go:build !race

package sim

const (
	randomRuns   = 120
	quickStories = 60
)
