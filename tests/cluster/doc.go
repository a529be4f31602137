// Package cluster runs real daemons on loopback, for tests and benchmarks.
//
//	c := cluster.Start(t, 3, cluster.Options{})
//	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
//	c.Leader().Kill()
//	load.Progress()
//
// Helpers wait on conditions and end the test if those never hold, so call them from the test's own
// goroutine. A daemon that exits unasked, panics or has a data race fails the test, and the ends of
// the logs are then shown. On Linux no daemon outlives the process that started it.
//
// The daemon is RAFTSIDECAR_BIN, or is built once for each run. A test package calls Main from its
// TestMain, and any other program calls Run.
package cluster
