// Package consensus is Raft: elections with pre-vote and check-quorum, pipelined replication,
// joint consensus and the read index. Payloads are opaque to it.
//
// It is pure. Its owner sets the Clock, gives it events (Step, Tick, Propose, Written), and calls
// Flush after each batch of them. It answers through its Host and through FillWrite.
//
// Section numbers in comments are those of "In Search of an Understandable Consensus Algorithm"
// (the paper) and of Diego Ongaro's dissertation (the thesis).
package consensus
