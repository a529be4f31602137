package storage

import (
	"errors"
	"fmt"
	"slices"

	"raftsidecar/consensus/disk"
)

// Open checks all that a directory holds, recovers from a crash, and makes a blank one a new node.
// The store closes meta when it is closed, or if Open fails.
func Open(files FS, meta Meta, options Options) (*Store, error) {
	if options.SegmentSize == 0 {
		options.SegmentSize = defaultSegmentSize
	}
	options.SegmentSize = max(options.SegmentSize, pageSize)
	s := &Store{
		fs: files, meta: meta, options: options,
		drafts: map[uint64]*snapshotDraft{}, pins: map[uint64]int{}, finished: map[uint64]snapshotContent{},
	}
	s.writer.sector, s.writer.blockSize = files.SectorSize(), min(largestBlock, options.SegmentSize/2)
	s.writer.buffer = alignedBuffer(roundUp(min(ioSize, options.SegmentSize), pageSize), s.writer.sector)
	if err := s.open(); err != nil {
		if s.writer.file != nil {
			release(s.writer.file)
		}
		release(meta)
		return nil, err
	}
	return s, nil
}

// loadCatalog gives ErrNoData for a blank directory.
func loadCatalog(files FS, meta Meta) (catalog, error) {
	value, err := meta.Load()
	if err != nil {
		return catalog{}, err
	}
	if value != nil {
		return decodeCatalog(files, value)
	}
	names, err := files.List()
	if err != nil {
		return catalog{}, err
	}
	if slices.ContainsFunc(names, dataNames.MatchString) {
		return catalog{}, damage(files, catalogName, "the file is missing, though there are log or snapshot files")
	}
	return catalog{}, ErrNoData
}

func (s *Store) open() (err error) {
	s.catalog, err = loadCatalog(s.fs, s.meta)
	if errors.Is(err, ErrNoData) {
		// This is saved before any other file is made, so a file with no catalog is always damage.
		s.catalog.Node = s.options.NewID()
		s.catalog.secret = uint64(s.options.NewID())
		err = s.meta.Save(s.catalog.encode())
	}
	if err != nil {
		return err
	}
	found := scan{fs: s.fs, catalog: &s.catalog, blockSize: s.writer.blockSize}
	if err := found.run(); err != nil {
		return err
	}
	s.catalog.starts++
	for _, torn := range found.torn {
		if err := s.saveAside(torn); err != nil {
			return err
		}
	}
	if snapshot := s.catalog.Snapshot; snapshot.File != 0 {
		s.finished[snapshot.File] = snapshotContent{snapshot.Size, snapshot.Checksum}
	}
	if err := s.reopenLog(); err != nil {
		return err
	}
	return s.removeStrays()
}

// reopenLog closes the extents of the last run, which seals them, and begins a new one. Its new salt
// disowns whatever a torn write left behind.
func (s *Store) reopenLog() (err error) {
	next := s.catalog.clone()
	var file segment
	start := s.writer.sector
	for i := range next.extents {
		e := &next.extents[i]
		if i == 0 || next.extents[i-1].closed || e.end > e.start { // all but a spare that was not reached
			file, start = e.segment, e.end
		}
		s.lastNumber = max(s.lastNumber, e.number)
	}
	next.extents = slices.DeleteFunc(next.extents, func(e extent) bool { return e.blockCount() == 0 })
	for i := range next.extents {
		next.extents[i].closed = true
	}
	if file.number == 0 {
		file, s.writer.file, err = s.obtainSegment(0, true)
	} else {
		s.writer.file, err = s.fs.Open(segmentName(file.number), Writable|Direct)
	}
	if err != nil {
		s.writer.file = nil
		return err
	}
	if err := s.mendSlots(file); err != nil {
		return err
	}
	next.begin(s.newExtent(file, start))
	return s.save(&next)
}

// removeStrays comes after a save, since until then a power cut could bring back an earlier catalog.
func (s *Store) removeStrays() error {
	names, err := s.fs.List()
	if err != nil {
		return err
	}
	listed := map[string]bool{snapshotName(s.catalog.Snapshot.File): true}
	for number := range s.catalog.files() {
		listed[segmentName(number)] = true
	}
	s.retired = nil
	for _, name := range names {
		if dataNames.MatchString(name) && !listed[name] {
			if err := s.fs.Remove(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) saveAside(torn tornWrite) error {
	name := fmt.Sprintf("torn-%d-%d-%d.bin", s.catalog.starts, torn.file.number, torn.start)
	outcome := "the write is saved as " + s.fs.Path(name)
	if err := asNoSpace(s.copyTorn(torn, name)); errors.Is(err, disk.ErrNoSpace) {
		outcome = "there was no room to save the write"
	} else if err != nil {
		return err
	}
	s.report("dropped an unfinished write at byte %d of %s: the log ends at index %d, and %s",
		torn.start, s.fs.Path(segmentName(torn.file.number)), s.catalog.Last, outcome)
	return nil
}

func (s *Store) copyTorn(torn tornWrite, name string) error {
	source, err := s.fs.Open(segmentName(torn.file.number), Direct)
	if err != nil {
		return err
	}
	defer release(source)
	target, err := s.fs.Open(name, Create|Writable)
	if err != nil {
		return err
	}
	defer release(target)
	reader := pieceReader{fs: s.fs, file: source, extent: &extent{segment: torn.file}, limit: torn.end}
	for offset := torn.start; offset < torn.end; offset += ioSize {
		data, err := reader.view(offset, min(ioSize, torn.end-offset))
		if err != nil {
			return err
		}
		if _, err := target.WriteAt(data, offset-torn.start); err != nil {
			return err
		}
	}
	if err := target.Sync(); err != nil {
		return err
	}
	return s.fs.SyncDir()
}
