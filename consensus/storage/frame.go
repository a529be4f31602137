package storage

import "raftsidecar/consensus/record"

// A frame is what one sync covers. It starts on a sector and is padded to one, so it is never
// rewritten. It is made of pieces, each a header and whole records, so that a read can check a part
// of a large frame.
//
//	 0 checksum of bytes 4 to 48, seeded with the piece's offset u32
//	 4 checksum of the records u32     8 the extent's salt u64
//	16 the frame's offset, or in a slot the offset that it is to have u64
//	24 the index that follows the log before this frame u64
//	32 commit index u64               40 size of the records u32
//	44 format version u16             46 one in the frame's final piece u16
const (
	headerSize = 48
	saltOffset = 8
)

type header struct {
	checksum uint32
	salt     uint64
	frame    int64
	index    uint64
	commit   uint64
	size     int64
	final    bool
}

func (h *header) encode(data *[headerSize]byte, offset int64) {
	le.PutUint32(data[4:], h.checksum)
	le.PutUint64(data[saltOffset:], h.salt)
	le.PutUint64(data[16:], uint64(h.frame))
	le.PutUint64(data[24:], h.index)
	le.PutUint64(data[32:], h.commit)
	le.PutUint32(data[40:], uint32(h.size))
	le.PutUint32(data[44:], formatVersion)
	if h.final {
		data[46] = 1
	}
	le.PutUint32(data[:], checksum(uint32(offset), data[4:]))
}

// decodeHeader gives the fields as they are, and whether they were written at this offset.
func decodeHeader(data []byte, offset int64) (h header, intact bool) {
	h = header{
		checksum: le.Uint32(data[4:]),
		salt:     le.Uint64(data[saltOffset:]),
		frame:    int64(le.Uint64(data[16:])),
		index:    le.Uint64(data[24:]),
		commit:   le.Uint64(data[32:]),
		size:     int64(le.Uint32(data[40:])),
		final:    data[46] == 1,
	}
	return h, h.size <= record.MaxSize && le.Uint32(data) == checksum(uint32(offset), data[4:headerSize])
}

// next gives the offset of whatever follows the piece at offset.
func (h *header) next(offset, sector int64) int64 {
	if h.final {
		return roundUp(offset+headerSize+h.size, sector)
	}
	return offset + headerSize + h.size
}

// frameWriter turns records into frames. It reuses its buffer, which a large frame fills many times.
type frameWriter struct {
	file      File
	sector    int64
	blockSize int64
	buffer    []byte
	offset    int64 // of the buffer in the file
	header    [headerSize]byte
	turn      int64 // the slot that is written next
}

// splitPiece takes the records of one piece: one, or as many as fit in a third of a block.
func (w *frameWriter) splitPiece(records []record.Record) (piece, rest []record.Record, size int64) {
	count := 0
	for count < len(records) && (count == 0 || size+int64(len(records[count])) <= w.blockSize/3) {
		size += int64(len(records[count]))
		count++
	}
	return records[:count], records[count:], size
}

// frameSize gives the room that a frame of records takes.
func (w *frameWriter) frameSize(records []record.Record) int64 {
	var total, size int64
	for len(records) > 0 {
		_, records, size = w.splitPiece(records)
		total += headerSize + size
	}
	return roundUp(total, w.sector)
}

// write adds one durable frame at the end of e, and indexes it there.
func (w *frameWriter) write(e *extent, records []record.Record, commit uint64) error {
	w.buffer, w.offset = w.buffer[:0], e.end
	h := header{salt: e.salt, frame: e.end, index: e.last + 1, commit: commit}
	for !h.final {
		var piece []record.Record
		piece, records, h.size = w.splitPiece(records)
		h.final, h.checksum = len(records) == 0, 0
		for _, r := range piece {
			h.checksum = checksum(h.checksum, r)
		}
		h.encode(&w.header, e.end)
		if err := w.put(w.header[:]); err != nil {
			return err
		}
		for _, r := range piece {
			if err := w.put(r); err != nil {
				return err
			}
		}
		e.add(e.end, h.next(e.end, e.sector), piece, w.blockSize)
	}
	return w.finish()
}

func (w *frameWriter) finish() error {
	used := len(w.buffer)
	w.buffer = w.buffer[:roundUp(int64(used), w.sector)]
	clear(w.buffer[used:])
	if err := w.flush(); err != nil {
		return err
	}
	return w.file.Sync()
}

func (w *frameWriter) put(data []byte) error {
	for {
		fits := min(len(data), cap(w.buffer)-len(w.buffer))
		w.buffer, data = append(w.buffer, data[:fits]...), data[fits:]
		if len(data) == 0 {
			return nil
		}
		if err := w.flush(); err != nil {
			return err
		}
	}
}

func (w *frameWriter) flush() error {
	_, err := w.file.WriteAt(w.buffer, w.offset)
	w.buffer, w.offset = w.buffer[:0], w.offset+int64(len(w.buffer))
	return err
}
