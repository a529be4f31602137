package storage

import (
	"bytes"
	"fmt"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
)

// Run does a job. Reads may come from any goroutine, and snapshot writes and removals from one.
func (s *Store) Run(job disk.Job) disk.Result {
	result := disk.Result{Ticket: job.Ticket, Err: s.failed()}
	if result.Err != nil {
		return result
	}
	switch job.Kind {
	case disk.ReadLog:
		result.Records, result.Through, result.Err = s.readLog(&job)
	case disk.ReadSnapshot:
		result.Data, result.Err = s.readSnapshot(&job)
	case disk.WriteSnapshot:
		result.Err = s.writeSnapshot(&job)
	case disk.RemoveSnapshot:
		result.Err = s.removeSnapshot(job.File)
	default:
		result.Err = fmt.Errorf("unknown kind of disk job %d", job.Kind)
	}
	return result
}

// logRead is a ReadLog in progress.
type logRead struct {
	next, through uint64 // the indexes that are left
	span          record.Span
	toRead        int64 // bytes of file; counting these too bounds the work and memory of a sparse read
	toGive        int64 // bytes of records
	records       []record.Record
	full          bool
}

func newLogRead(from, through uint64, span record.Span, maxBytes int) logRead {
	budget := int64(max(maxBytes, 1))
	return logRead{next: from, through: through, span: span, toRead: budget, toGive: budget}
}

func (r *logRead) done() bool { return r.full || r.toRead <= 0 || r.next > r.through }

func (r *logRead) wants(span record.Span) bool {
	return r.span == record.Always() || r.span.Overlaps(span)
}

func (s *Store) readLog(job *disk.Job) ([]record.Record, uint64, error) {
	read := newLogRead(job.From, job.Through, job.Span, job.MaxBytes)
	for !read.done() {
		e, loose, err := s.locate(read.next)
		if err != nil && read.next == job.From {
			return nil, 0, err
		}
		if e == nil {
			read.fromLoose(loose)
			break
		}
		err = read.from(s.fs, e)
		s.unpin(*e)
		if err != nil {
			return nil, 0, err
		}
	}
	return read.records, read.next - 1, nil
}

// locate gives a pinned copy of the extent that holds an index, or else a copy of the loose records.
func (s *Store) locate(index uint64) (*extent, []byte, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if index <= s.catalog.Floor.Index {
		return nil, nil, disk.ErrGone
	}
	if index > s.catalog.active().last {
		return nil, bytes.Clone(s.catalog.loose), nil
	}
	e := s.catalog.extents[s.catalog.find(index)]
	s.pins[e.number]++
	return &e, nil, nil
}

func (s *Store) unpin(extents ...extent) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for i := range extents {
		number := extents[i].number
		if s.pins[number]--; s.pins[number] == 0 {
			delete(s.pins, number)
		}
	}
}

// from goes on with the read in the extent that holds r.next, as far as either goes.
func (r *logRead) from(files FS, e *extent) error {
	for position := e.findBlock(r.next); position < e.blockCount() && !r.done(); position++ {
		first := e.block(position)
		if !r.wants(first.span) {
			r.next = min(first.last, r.through) + 1
			continue
		}
		for position+1 < e.blockCount() {
			next := e.block(position + 1)
			if next.first > r.through || next.end-first.start > r.toRead || !r.wants(next.span) {
				break
			}
			position++
		}
		last := e.block(position)
		r.toRead -= last.end - first.start
		err := readBlocks(files, e, first, last, func(_, _ int64, records []record.Record) {
			r.take(through(records, min(e.last, r.through)))
		})
		if err != nil {
			return err
		}
		// A block is read whole, so leave one that does not fit to the next job.
		r.full = r.full || position+1 < e.blockCount() && len(r.records) > 0 &&
			e.block(position+1).end-e.block(position+1).start > r.toRead
	}
	return nil
}

func (r *logRead) fromLoose(loose []byte) { r.take(through(splitLoose(nil, loose), r.through)) }

// splitLoose appends the loose records, which were checked when they were written or found.
func splitLoose(records []record.Record, loose []byte) []record.Record {
	records, _ = record.Split(records, loose)
	return records
}

func (r *logRead) take(records []record.Record) {
	for _, next := range records {
		if r.full || next.Last() < r.next {
			continue
		}
		if r.wants(next.Span()) {
			if r.full = len(r.records) > 0 && int64(len(next)) > r.toGive; r.full {
				return
			}
			r.records = append(r.records, next)
			r.toGive -= int64(len(next))
		}
		r.next = next.Last() + 1
	}
}
