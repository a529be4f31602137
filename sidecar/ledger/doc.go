// Package ledger is the daemon's own replicated state: sessions, idempotency keys and locks. It is
// a function of the log alone. It is pure.
//
// Every node keeps a Ledger at its applied index. The leader also keeps an Admission, which is the
// same state machine run ahead to the end of its log. That decides what may enter the log, so no
// duplicate and no fenced command ever does.
package ledger
