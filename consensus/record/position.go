package record

import "cmp"

// Position describes the end of a log: all that a leader needs in order to extend it.
type Position struct {
	Index     uint64
	Term      uint64
	Time      int64
	Partition uint32
	Count     uint32 // indexes in the partition so far
}

// End gives the position of a log that ends with r.
func (r Record) End() Position {
	return Position{r.Last(), r.Term(), r.Time(), r.Partition(), le.Uint32(r[44:]) + uint32(r.Count())}
}

// Place puts r, which is in no log yet, after end. Its time never goes back, whatever now is.
func (r Record) Place(end Position, term uint64, now int64, newPartition bool) {
	if newPartition {
		end.Partition, end.Count = end.Partition+1, 0
	}
	le.PutUint64(r[16:], end.Index+1)
	le.PutUint64(r[24:], term)
	le.PutUint64(r[32:], uint64(max(now, end.Time)))
	le.PutUint32(r[40:], end.Partition)
	le.PutUint32(r[44:], end.Count)
}

// Compare orders two logs by how up to date they are, as a vote does.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Term, other.Term), cmp.Compare(p.Index, other.Index))
}
