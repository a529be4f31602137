package storage

// A sector for each lone command would waste most of the disk. So until the next frame fills one, it
// is written to two slots in turn, longer each time, and a torn slot leaves the other.
//
// The slots also witness where the log ends. They are a file's first and last sectors, and a seal
// leaves the same end in both. Both are whole before an open extent is listed, and only one is
// written at a time. So a run of bad sectors either spares a slot, which tells all that was sealed,
// or spoils both, which no crash can do.
const slotCount = 2

// slots gives the offsets of a file's slots.
func (f segment) slots(sector int64) [slotCount]int64 { return [slotCount]int64{0, f.size - sector} }

// writeSlot makes the loose records that follow e durable.
func (w *frameWriter) writeSlot(e *extent, loose []byte, commit uint64) error {
	w.offset, w.turn = e.slots(w.sector)[w.turn], (w.turn+1)%slotCount
	h := header{checksum(0, loose), e.salt, e.end, e.last + 1, commit, int64(len(loose)), true}
	h.encode(&w.header, w.offset)
	w.buffer = append(append(w.buffer[:0], w.header[:]...), loose...)
	return w.finish()
}

// blankSlots writes slots that are whole and belong to no extent. The caller syncs them.
func blankSlots(file File, sector int64, offsets ...int64) error {
	data := alignedBuffer(sector, sector)
	for _, offset := range offsets {
		(&header{final: true}).encode((*[headerSize]byte)(data), offset)
		if _, err := file.WriteAt(data, offset); err != nil {
			return err
		}
	}
	return nil
}

// spoiltSlots gives the offsets of the slots that fail a checksum, whichever extent wrote them.
func (p *pieceReader) spoiltSlots() (offsets []int64, err error) {
	sector := p.fs.SectorSize()
	for _, offset := range p.extent.slots(sector) {
		data, err := p.view(offset, sector)
		if err != nil {
			return nil, err
		}
		h, intact := decodeHeader(data, offset)
		if !intact || headerSize+h.size > sector || checksum(0, data[headerSize:][:h.size]) != h.checksum {
			offsets = append(offsets, offset)
		}
	}
	return offsets, nil
}

// mendSlots makes both slots of the file in which the log goes on whole. Else the next torn write
// could spoil the second, and look like damage.
func (s *Store) mendSlots(file segment) error {
	reader := pieceReader{fs: s.fs, file: s.writer.file, extent: &extent{segment: file}, limit: file.size}
	spoilt, err := reader.spoiltSlots()
	if err == nil {
		err = blankSlots(s.writer.file, s.writer.sector, spoilt...)
	}
	if err != nil {
		return err
	}
	return s.writer.file.Sync()
}

// seal leaves the log's end in both slots, one after the other. After a small write one has it already.
func (s *Store) seal(commit uint64) error {
	for s.staleSlots > 0 || commit > s.catalog.Commit {
		if err := s.appendLoose(nil, commit); err != nil {
			return err
		}
	}
	return nil
}
