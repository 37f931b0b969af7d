//go:build race

package story

// The race detector makes a story many times slower.
const sampleSize = 2
