//go:build !race

package story

// The rest of the sample is played among the slow tests.
const sampleSize = 4
