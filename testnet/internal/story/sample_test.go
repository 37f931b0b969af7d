//go:build !race

package story

const sampleSize = len(sample)
