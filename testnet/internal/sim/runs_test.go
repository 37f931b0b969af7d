//go:build !race

package sim

const (
	randomRuns   = 100
	quickStories = 50
)
