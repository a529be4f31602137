// Package sidecar is the daemon: it gives the pure node its clock, sockets and disk, and starts and
// stops them.
//
// The node runs one step at a time, under one lock, on whichever goroutine has the event. Handing
// each event to a goroutine of its own would cost a thread's wake-up at every hop. Nothing waits for
// a disk or a socket while it holds the lock.
package sidecar
