package storage

import (
	"errors"
	"io"
	"io/fs"

	"raftsidecar/consensus/record"
)

// errBadPiece is a piece that fails its checks. Where it lies decides whether that is damage.
var errBadPiece = errors.New("bad piece")

// pieceReader reads the pieces of one extent through a window on its file.
type pieceReader struct {
	fs     FS
	file   File
	extent *extent
	limit  int64 // nothing beyond it is read
	ahead  int64 // how much to read at once

	window  []byte
	base    int64 // the window's offset
	records []record.Record
}

// openListed opens a file that the catalog lists, and so must exist.
func openListed(files FS, name string, mode Mode) (File, error) {
	file, err := files.Open(name, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damage(files, name, "the file is missing")
	}
	return file, err
}

// view gives bytes of the file, which are valid until the window moves.
func (p *pieceReader) view(offset, size int64) ([]byte, error) {
	if offset+size > p.limit {
		return nil, errBadPiece
	}
	if offset < p.base || offset+size > p.base+int64(len(p.window)) {
		sector := p.fs.SectorSize()
		p.base = roundDown(offset, sector)
		length := roundUp(min(offset+max(size, p.ahead), p.limit), sector) - p.base
		if length > int64(cap(p.window)) {
			p.window = alignedBuffer(length, sector)
		}
		read, err := p.file.ReadAt(p.window[:length], p.base)
		p.window = p.window[:read]
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if p.base+int64(read) < offset+size {
			return nil, damage(p.fs, segmentName(p.extent.number), "the file is cut short")
		}
	}
	return p.window[offset-p.base:][:size], nil
}

// piece checks the piece at offset, whose records must start at index, and leaves them in p.records.
func (p *pieceReader) piece(offset int64, index uint64) (header, error) {
	data, err := p.view(offset, headerSize)
	if err != nil {
		return header{}, err
	}
	h, intact := decodeHeader(data, offset)
	if !intact || h.salt != p.extent.salt {
		return h, errBadPiece
	}
	if data, err = p.view(offset+headerSize, h.size); err != nil {
		return h, err
	}
	if checksum(0, data) != h.checksum {
		return h, errBadPiece
	}
	if p.records, err = record.Split(p.records[:0], data); err != nil {
		return h, errBadPiece
	}
	if _, ok := follow(index-1, p.records); !ok {
		return h, errBadPiece
	}
	return h, nil
}

// follow gives the last index of a log that ends at last and gains records, if they leave no gap.
func follow(last uint64, records []record.Record) (uint64, bool) {
	for _, r := range records {
		if r.Index() != last+1 {
			return last, false
		}
		last = r.Last()
	}
	return last, true
}

// walk visits the pieces from offset to end, which are known to be durable. index is their first.
func (p *pieceReader) walk(offset, end int64, index uint64, visit func(start, end int64, records []record.Record)) error {
	for offset < end {
		h, err := p.piece(offset, index)
		if errors.Is(err, errBadPiece) {
			return p.damageAt(offset, index)
		} else if err != nil {
			return err
		}
		if len(p.records) > 0 {
			index = p.records[len(p.records)-1].Last() + 1
		}
		next := h.next(offset, p.extent.sector)
		visit(offset, next, p.records)
		offset = next
	}
	return nil
}

func (p *pieceReader) damageAt(offset int64, index uint64) error {
	return damage(p.fs, segmentName(p.extent.number),
		"what was synced at byte %d, from index %d on, fails its checksum", offset, index)
}

// readBlocks visits the pieces of blocks first to last with one read, whose memory the records keep.
func readBlocks(files FS, e *extent, first, last *block, visit func(start, end int64, records []record.Record)) error {
	file, err := openListed(files, segmentName(e.number), Direct)
	if err != nil {
		return err
	}
	defer release(file)
	reader := pieceReader{fs: files, file: file, extent: e, limit: last.end, ahead: last.end - first.start}
	return reader.walk(first.start, last.end, first.first, visit)
}
