package record

// Arena carves records out of large blocks, so that a small one costs no allocation. A block is
// never used twice: the collector frees it once its records are gone.
type Arena struct{ free []byte }

const arenaBlockBytes = 128 << 10

func (a *Arena) take(size int) []byte {
	if size > arenaBlockBytes/8 {
		return make([]byte, 0, size)
	}
	if size > len(a.free) {
		a.free = make([]byte, arenaBlockBytes)
	}
	room := a.free[:0:size]
	a.free = a.free[size:]
	return room
}

// Copy gives a copy of r.
func (a *Arena) Copy(r Record) Record {
	if len(r) > arenaBlockBytes/8 {
		return append(Record(nil), r...) // append does not clear the memory first
	}
	return append(a.take(len(r)), r...)
}

// New encodes a record that has no place in a log yet.
func (a *Arena) New(f *Fields) Record { return f.Append(a.take(f.Size())) }
