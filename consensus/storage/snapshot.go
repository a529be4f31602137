package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"raftsidecar/consensus/disk"
)

// A snapshot file is a preamble and then blocks of content, each followed by its checksum. Only the
// last block is short. The catalog has the content's size and its checksum as a whole.
const (
	snapshotMagic     = "RSCSNAPS"
	snapshotBlockSize = 32 << 10
	// syncEvery bounds the unsynced data of a large file, which the log's syncs may have to wait for.
	syncEvery = 4 << 20
)

// snapshotContent sums up what a snapshot file holds.
type snapshotContent struct {
	size     uint64
	checksum uint32
}

// blockSeed ties a block's checksum to its place.
func blockSeed(file, block uint64) uint32 { return uint32(file<<20 + block + 1) }

// fileOffset gives the size of a file whose content is size bytes.
func fileOffset(size uint64) int64 {
	return int64(preambleSize + size + (size+snapshotBlockSize-1)/snapshotBlockSize*checksumSize)
}

// snapshotDraft is a snapshot file that is being written.
type snapshotDraft struct {
	number          uint64
	file            File // nil once the draft is given up
	content         snapshotContent
	blockChecksum   uint32
	written, synced int64
	buffer          []byte
}

func (d *snapshotDraft) abandon() {
	if d.file != nil {
		release(d.file)
		d.file = nil
	}
}

func (d *snapshotDraft) add(data []byte, finish bool) error {
	d.content.checksum = checksum(d.content.checksum, data)
	for len(data) > 0 {
		used := int(d.content.size % snapshotBlockSize)
		if used == 0 {
			d.blockChecksum = blockSeed(d.number, d.content.size/snapshotBlockSize)
		}
		part := data[:min(len(data), snapshotBlockSize-used)]
		d.buffer, data = append(d.buffer, part...), data[len(part):]
		d.blockChecksum = checksum(d.blockChecksum, part)
		d.content.size += uint64(len(part))
		if used+len(part) == snapshotBlockSize {
			d.buffer = le.AppendUint32(d.buffer, d.blockChecksum)
		}
		if len(d.buffer) >= ioSize {
			if err := d.flush(false); err != nil {
				return err
			}
		}
	}
	if finish && d.content.size%snapshotBlockSize != 0 {
		d.buffer = le.AppendUint32(d.buffer, d.blockChecksum)
	}
	return d.flush(finish)
}

func (d *snapshotDraft) flush(sync bool) error {
	if _, err := d.file.WriteAt(d.buffer, d.written); err != nil {
		return err
	}
	d.buffer, d.written = d.buffer[:0], d.written+int64(len(d.buffer))
	if !sync && d.written-d.synced < syncEvery {
		return nil
	}
	d.synced = d.written
	return d.file.Sync()
}

func (s *Store) writeSnapshot(job *disk.Job) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if job.Offset == 0 {
		if err := s.forgetSnapshot(job.File); err != nil {
			return err
		}
		s.drafts[job.File] = &snapshotDraft{number: job.File, buffer: preamble(snapshotMagic)}
	}
	draft := s.drafts[job.File]
	switch {
	case draft == nil:
		return disk.ErrGone
	case job.Offset != 0 && draft.file == nil:
		return disk.ErrNoSpace // jobs were queued behind the one that found the disk full
	case job.Offset != draft.content.size:
		return fmt.Errorf("cannot write snapshot %d at byte %d: it has %d", job.File, job.Offset, draft.content.size)
	}
	if err := s.extendDraft(draft, job); err != nil {
		draft.abandon()
		s.mutex.Lock()
		s.retired, s.recycled = append(s.retired, s.recycled...), nil // sweep deletes them if room is short
		s.mutex.Unlock()
		return s.fail(asNoSpace(err))
	}
	if job.Finish {
		draft.abandon()
		delete(s.drafts, job.File)
		s.mutex.Lock()
		s.finished[job.File] = draft.content
		s.mutex.Unlock()
	}
	return nil
}

func (s *Store) extendDraft(draft *snapshotDraft, job *disk.Job) error {
	if job.Offset == 0 {
		file, err := s.fs.Open(snapshotName(job.File), Create|Writable)
		if err != nil {
			return err
		}
		draft.file = file
	}
	if err := draft.add(job.Data, job.Finish); err != nil || !job.Finish {
		return err
	}
	return s.fs.SyncDir()
}

// forgetSnapshot ends a file's life, so that a new one can have its number. s.writing is held.
func (s *Store) forgetSnapshot(number uint64) error {
	s.mutex.Lock()
	if s.failure != nil || number == s.catalog.Snapshot.File {
		defer s.mutex.Unlock()
		if s.failure != nil {
			return s.failure
		}
		return fmt.Errorf("cannot remove or rewrite snapshot %d: it is the current one", number)
	}
	_, finished := s.finished[number]
	delete(s.finished, number)
	s.mutex.Unlock()
	if draft := s.drafts[number]; draft != nil {
		draft.abandon()
		delete(s.drafts, number)
	} else if !finished {
		return nil
	}
	if err := s.fs.Remove(snapshotName(number)); !errors.Is(err, fs.ErrNotExist) {
		return s.fail(err)
	}
	return nil
}

func (s *Store) removeSnapshot(number uint64) error {
	if number == 0 {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.forgetSnapshot(number)
}

func (s *Store) finishedSnapshot(number uint64) (snapshotContent, bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	content, ok := s.finished[number]
	return content, ok
}

// checkSnapshot keeps the catalog from naming a snapshot that the next start would refuse.
func (s *Store) checkSnapshot(snapshot *disk.Snapshot, lowest, highest uint64) error {
	if content, ok := s.finishedSnapshot(snapshot.File); !ok || content != (snapshotContent{snapshot.Size, snapshot.Checksum}) {
		return fmt.Errorf("cannot use snapshot %d: no finished file has its size and checksum", snapshot.File)
	}
	if snapshot.Index < lowest || snapshot.Index > highest {
		return fmt.Errorf("cannot use a snapshot at index %d: it must be from %d to %d", snapshot.Index, lowest, highest)
	}
	return nil
}

func (s *Store) readSnapshot(job *disk.Job) ([]byte, error) {
	content, ok := s.finishedSnapshot(job.File)
	if !ok {
		return nil, disk.ErrGone
	}
	reader, err := openSnapshot(s.fs, job.File, content)
	var data []byte
	if err == nil {
		data, err = reader.read(job.Offset, uint64(max(job.MaxBytes, 0)))
		release(reader.file)
	}
	if now, ok := s.finishedSnapshot(job.File); !ok || now != content {
		return nil, disk.ErrGone // it was removed meanwhile, which is no damage
	}
	return data, err
}

// snapshotReader reads a finished snapshot file.
type snapshotReader struct {
	fs      FS
	file    File
	number  uint64
	content snapshotContent
	buffer  []byte
}

func openSnapshot(files FS, number uint64, content snapshotContent) (*snapshotReader, error) {
	file, err := openListed(files, snapshotName(number), 0)
	return &snapshotReader{fs: files, file: file, number: number, content: content}, err
}

func (r *snapshotReader) damage(format string, args ...any) error {
	return damage(r.fs, snapshotName(r.number), format, args...)
}

func (r *snapshotReader) readRaw(offset, size int64) ([]byte, error) {
	if size > int64(cap(r.buffer)) {
		r.buffer = make([]byte, size)
	}
	read, err := r.file.ReadAt(r.buffer[:size], offset)
	if int64(read) == size {
		return r.buffer[:size], nil
	} else if errors.Is(err, io.EOF) {
		return nil, r.damage("the file is cut short")
	}
	return nil, err
}

// read gives up to size bytes of content, which are valid until the next read.
func (r *snapshotReader) read(offset, size uint64) ([]byte, error) {
	if offset >= r.content.size || size == 0 {
		return nil, nil
	}
	size = min(size, r.content.size-offset)
	start := offset - offset%snapshotBlockSize
	end := min(uint64(roundUp(int64(offset+size), snapshotBlockSize)), r.content.size)
	raw, err := r.readRaw(fileOffset(start), fileOffset(end)-fileOffset(start))
	if err != nil {
		return nil, err
	}
	content := raw[:0]
	for block := start / snapshotBlockSize; len(raw) > 0; block++ {
		length := min(snapshotBlockSize, len(raw)-checksumSize)
		if le.Uint32(raw[length:]) != checksum(blockSeed(r.number, block), raw[:length]) {
			return nil, r.damage("the block at byte %d fails its checksum", fileOffset(block*snapshotBlockSize))
		}
		content, raw = append(content, raw[:length]...), raw[length+checksumSize:]
	}
	return content[offset-start:][:size], nil
}

// stream checks the whole file, and gives its content to visit in parts.
func (r *snapshotReader) stream(visit func([]byte) error) error {
	data, err := r.readRaw(0, preambleSize)
	if err != nil {
		return err
	}
	if version, ok := readPreamble(data, snapshotMagic); !ok {
		return r.damage("its first bytes fail their checksum")
	} else if version > formatVersion {
		return &VersionError{File: r.fs.Path(snapshotName(r.number)), Version: version}
	}
	var sum uint32
	for offset := uint64(0); offset < r.content.size; offset += ioSize {
		if data, err = r.read(offset, ioSize); err != nil {
			return err
		}
		sum = checksum(sum, data)
		if err = visit(data); err != nil {
			return err
		}
	}
	if sum != r.content.checksum {
		return r.damage("it is not the snapshot that was saved")
	}
	return nil
}
