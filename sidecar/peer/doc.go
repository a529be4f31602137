// Package peer connects daemons to each other, with mutual TLS 1.3 derived from the cluster's secret.
//
// One port serves three kinds of connection, told apart by the hello that follows the TLS handshake:
// links, which carry Raft's frames in both directions; probes, which only ask who is there; and
// streams, which gossip uses. Each pair of members keeps one link for each lane.
//
// Frames arrive in order within one link. When a link is replaced they may be lost, or overtaken.
package peer
