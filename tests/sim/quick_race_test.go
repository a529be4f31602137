//go:build race

package sim

// The race detector makes a seed about ten times slower, and there is only one goroutine to watch.
const quickSeeds = 25
