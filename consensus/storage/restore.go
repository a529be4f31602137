package storage

import (
	"bufio"
	"errors"
	"io"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/record"
)

// LoadBackup gives a blank store a backup's snapshot, log, commit index and term, in one atomic step.
// If it fails part of the way, the store can only be closed, and its directory is still blank.
func (s *Store) LoadBackup(r io.Reader) error {
	if state := s.State(); state.Cluster != 0 || state.Last != 0 || state.Snapshot.File != 0 {
		return errors.New("cannot restore into a data directory that holds data: run `raftsidecar reset` first")
	}
	chunks := chunkReader{r: bufio.NewReader(r)}
	info, err := chunks.info()
	if err != nil {
		return err
	}
	blank := s.pinAll() // the saved catalog lists these files until the last step
	defer s.unpin(blank.extents...)
	if err = s.stageBackup(&chunks, info); err != nil {
		s.mutex.Lock()
		s.failure = err
		s.mutex.Unlock()
		return err
	}
	s.setStaging(false)
	next := s.catalog.clone()
	next.Vote = disk.Vote{Term: max(info.Term, next.Vote.Term)}
	return s.save(&next)
}

func (s *Store) setStaging(staging bool) {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.staging = staging
}

// stageBackup writes under salts that the saved catalog does not know, so a crash leaves no trace.
func (s *Store) stageBackup(chunks *chunkReader, info BackupInfo) error {
	s.setStaging(true)
	s.dropSpare() // the saved catalog lists it, so it must stay as it is
	next := s.catalog.clone()
	s.resume(&next)
	if err := s.save(&next); err != nil {
		return err
	}
	snapshot := info.Snapshot
	snapshot.File = min(snapshot.File, 1)
	err := chunks.snapshot(snapshot, func(offset uint64, data []byte) error {
		return s.writeSnapshot(&disk.Job{File: snapshot.File, Offset: offset, Data: data})
	})
	if err == nil && snapshot.File != 0 {
		if err = s.writeSnapshot(&disk.Job{File: snapshot.File, Offset: snapshot.Size, Finish: true}); err == nil {
			_, err = s.Write(&disk.Write{Install: &snapshot})
		}
	}
	if err != nil {
		return err
	}
	return chunks.log(info, func(records []record.Record) error {
		_, err := s.Write(&disk.Write{Records: records, Commit: info.Last})
		return err
	})
}
