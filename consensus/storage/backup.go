package storage

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// A backup is a preamble and then chunks: size u32, payload, and a checksum of every size and payload
// so far. The first chunk is a BackupInfo, which says how much snapshot and then log must follow.
const (
	backupMagic     = "RSCBACKU"
	chunkHeaderSize = 4
)

// BackupInfo describes a backup.
type BackupInfo struct {
	Cluster  quorum.ClusterID // that it was taken from
	Node     quorum.ID
	Term     uint64
	Snapshot disk.Snapshot // File is zero if there is none
	Last     uint64        // the last index that it holds; all of it is committed
}

func (info *BackupInfo) fields() []any {
	return append([]any{(*uint64)(&info.Cluster), (*uint64)(&info.Node), &info.Term, &info.Last, &info.Snapshot.File},
		snapshotFields(&info.Snapshot)...)
}

// WriteBackup writes the current snapshot and the log after it, through an index that is committed
// and durable. It may run beside everything else, and holds on to the files that it needs.
func (s *Store) WriteBackup(w io.Writer, through uint64) error {
	for {
		frozen, err := s.pinAll(), s.failed()
		var snapshot *snapshotReader
		if current := frozen.Snapshot; err == nil && current.File != 0 {
			snapshot, err = openSnapshot(s.fs, current.File, snapshotContent{current.Size, current.Checksum})
		}
		if err == nil {
			return s.writeBackup(w, &frozen, snapshot, through)
		}
		s.unpin(frozen.extents...)
		if s.State().Snapshot == frozen.Snapshot { // else it was replaced before it could be opened
			return err
		}
	}
}

// pinAll gives the catalog as it is now, and keeps its segments until they are unpinned.
func (s *Store) pinAll() catalog {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for i := range s.catalog.extents {
		s.pins[s.catalog.extents[i].number]++
	}
	return s.catalog.clone()
}

func (s *Store) writeBackup(w io.Writer, frozen *catalog, snapshot *snapshotReader, through uint64) error {
	defer s.unpin(frozen.extents...)
	if snapshot != nil {
		defer release(snapshot.file)
	}
	if through > frozen.Last {
		return fmt.Errorf("cannot back up through index %d: the log ends at %d", through, frozen.Last)
	}
	info := BackupInfo{frozen.Cluster, frozen.Node, frozen.Vote.Term, frozen.Snapshot, max(through, frozen.Snapshot.Index)}
	if _, err := w.Write(preamble(backupMagic)); err != nil {
		return err
	}
	chunks := chunkWriter{w: w}
	if err := chunks.write(appendFields(nil, info.fields())); err != nil {
		return err
	}
	if snapshot != nil {
		if err := snapshot.stream(func(data []byte) error { return chunks.write(data) }); err != nil {
			return err
		}
	}
	for last := frozen.Snapshot.Index; last < info.Last; {
		read := newLogRead(last+1, info.Last, record.Always(), ioSize)
		if last >= frozen.active().last {
			read.fromLoose(frozen.loose)
		} else if err := read.from(s.fs, &frozen.extents[frozen.find(last+1)]); err != nil {
			return err
		}
		var ok bool
		if last, ok = follow(last, read.records); !ok || last > info.Last {
			return fmt.Errorf("cannot back up from index %d through %d: one is inside a record", frozen.Snapshot.Index, through)
		}
		if err := chunks.write(read.records...); err != nil {
			return err
		}
	}
	return nil
}

type chunkWriter struct {
	w      io.Writer
	sum    uint32
	buffer []byte
}

func (c *chunkWriter) write(parts ...record.Record) error {
	c.buffer = le.AppendUint32(c.buffer[:0], 0)
	for _, part := range parts {
		c.buffer = append(c.buffer, part...)
	}
	le.PutUint32(c.buffer, uint32(len(c.buffer)-chunkHeaderSize))
	c.sum = checksum(c.sum, c.buffer)
	c.buffer = le.AppendUint32(c.buffer, c.sum)
	_, err := c.w.Write(c.buffer)
	return err
}

type chunkReader struct {
	r      *bufio.Reader
	sum    uint32
	offset int
	buffer []byte
}

func badBackup(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadBackup, fmt.Sprintf(format, args...))
}

func (c *chunkReader) take(size int) ([]byte, error) {
	c.buffer = slices.Grow(c.buffer[:0], size)[:size]
	read, err := io.ReadFull(c.r, c.buffer)
	c.offset += read
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, badBackup("it is cut short after %d bytes", c.offset)
	}
	return c.buffer, err
}

// next gives a checked payload, which is valid until the next call.
func (c *chunkReader) next() ([]byte, error) {
	start := c.offset
	data, err := c.take(chunkHeaderSize)
	if err != nil {
		return nil, err
	}
	if size := le.Uint32(data); size > 0 && size <= record.MaxSize {
		c.sum = checksum(c.sum, data)
		if data, err = c.take(int(size) + checksumSize); err != nil {
			return nil, err
		}
		if c.sum = checksum(c.sum, data[:size]); c.sum == le.Uint32(data[size:]) {
			return data[:size], nil
		}
	}
	return nil, badBackup("it is damaged: the part at byte %d fails its checksum", start)
}

func (c *chunkReader) info() (BackupInfo, error) {
	var info BackupInfo
	data, err := c.take(preambleSize)
	if err != nil {
		return info, err
	}
	if version, ok := readPreamble(data, backupMagic); !ok {
		return info, badBackup("it does not begin like a file from `raftsidecar backup`")
	} else if version > formatVersion {
		return info, &VersionError{File: "the backup", Version: version}
	}
	if data, err = c.next(); err != nil {
		return info, err
	}
	rest, ok := readFields(data, info.fields())
	if snapshot := info.Snapshot; !ok || len(rest) > 0 || snapshot.Index > info.Last || snapshot.MetaSize > snapshot.Size ||
		snapshot.File == 0 && snapshot != (disk.Snapshot{}) {
		return info, badBackup("its description makes no sense")
	}
	return info, nil
}

func (c *chunkReader) snapshot(want disk.Snapshot, visit func(offset uint64, data []byte) error) error {
	var got snapshotContent
	for got.size < want.Size {
		data, err := c.next()
		if err == nil {
			err = visit(got.size, data)
		}
		if err != nil {
			return err
		}
		got = snapshotContent{got.size + uint64(len(data)), checksum(got.checksum, data)}
	}
	if got != (snapshotContent{want.Size, want.Checksum}) {
		return badBackup("its snapshot fails its checksum")
	}
	return nil
}

// log reads the rest of the backup.
func (c *chunkReader) log(info BackupInfo, visit func([]record.Record) error) error {
	var records []record.Record
	for last := info.Snapshot.Index; last < info.Last; {
		data, err := c.next()
		if err != nil {
			return err
		}
		var ok bool
		if records, err = record.Split(records[:0], data); err == nil {
			last, ok = follow(last, records)
		}
		if !ok || last > info.Last {
			return badBackup("its log breaks off at index %d", last)
		}
		if err := visit(records); err != nil {
			return err
		}
	}
	if _, err := c.r.ReadByte(); err == nil {
		return badBackup("other data follows its end at byte %d", c.offset)
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// VerifyBackup reads a backup to its end. Any fault in it gives ErrBadBackup or a *VersionError.
func VerifyBackup(r io.Reader) (BackupInfo, error) {
	chunks := chunkReader{r: bufio.NewReader(r)}
	info, err := chunks.info()
	if err == nil {
		err = chunks.snapshot(info.Snapshot, func(uint64, []byte) error { return nil })
	}
	if err == nil {
		err = chunks.log(info, func([]record.Record) error { return nil })
	}
	return info, err
}
