// Package client is the app's end of the socket. A Client is one connection, with a method for
// each request. A Session proposes commands exactly once, across connections.
//
// A refusal by the daemon is an *ipc.Error. NotApplied tells a call that certainly had no effect
// from one whose outcome is unknown.
package client
