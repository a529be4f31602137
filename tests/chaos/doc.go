// Package chaos runs five real daemons, with Python and Node apps beside them, through a seeded
// schedule of faults, and checks what the apps saw.
//
//	go test ./tests/chaos                       20 s on loopback
//	go test ./tests/chaos -v -run 'TestChaos$' -timeout 0 -namespaces -duration 30m -seed 7
//
// A run is a series of rounds. Each has a few seconds of overlapping faults under load. Then the
// faults are undone, the cluster must heal by itself, and the round's history is checked and
// dropped, so a long run needs no more memory or disk than a short one. The seed fixes the faults
// and their timing, but not the scheduling of the processes.
//
// With -namespaces the run has user, network, mount and PID namespaces of its own, which end with
// it. That adds one-way partitions, packet loss and full disks, and needs unshare, ip and nft.
package chaos
