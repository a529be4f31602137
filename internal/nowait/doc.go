// Package nowait reads and writes descriptors that never block. It does not tell Go's scheduler of
// the call, which would wake the runtime's monitor thread each time that an idle daemon gets work.
package nowait
