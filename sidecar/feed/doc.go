// Package feed pushes the committed log to subscribers. It is pure.
//
// A subscriber is only a cursor into the one log: it is fed from the tail in memory while it keeps
// up, from disk when it does not, and a replica from the snapshot when the log has moved on. It is
// sent more only as it takes what it has, so a slow one costs nothing but its own delay.
package feed
