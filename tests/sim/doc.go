// Package sim runs whole clusters of the real node.Node, with the real codecs and storage, on a fake
// clock, network and disk. One seed decides everything, so a failure replays exactly.
//
// A seed draws a scenario: the machines, the settings and bounds, the clients, and which faults
// there are and how often. The run has two phases. Under faults, every step of every node and every
// frame that a client gets is checked against a history that the simulator keeps for itself. Then
// all is healed, and the cluster must settle: one leader, writes and reads through every member,
// equal states, a finished membership and a compacted disk.
//
//	go test ./tests/sim                                      the quick set
//	go test ./tests/sim -v -timeout 0 -first 1 -seeds 20000  a long run, with the paths that it reached
//	go test ./tests/sim -v -seed 17 -story                   one seed, with what happened in it
//	go test ./tests/sim -v -seed 17 -story -messages         the same, with every message and write
//
// The files fall into four groups.
//
//	the stage    world, scenario, machine, process, disk, network, gossip
//	the faults   faults, ambush, recovery
//	the clients  client, call, writers, reader, contender, subscriber, operator
//	the judges   history, safety, commands, settle, paths
package sim
