// Package proposal takes a client's request to the leader, as often as it must, and answers it. It
// is pure.
//
// The leader sends no answer for a request that it admits. The node that holds the request sees it
// come back in the committed log, and reads the result from its own ledger. So every answer that
// says what happened is a committed one, whichever leader took whichever copy.
package proposal
