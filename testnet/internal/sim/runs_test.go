//go:build !race

package sim

const (
	randomRuns   = 300
	quickStories = 100
)
