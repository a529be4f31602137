package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	// nextCatalogName is where a database is built. Between starts it holds the room for that.
	nextCatalogName = "state.next"
	// databaseSize is reserved at once, so that a vote can be saved on a full disk.
	databaseSize = 256 << 10
	// lockTimeout is only met if another program has the database; bbolt would wait for ever.
	lockTimeout = time.Second
)

var bucketName, valueKey = []byte("raftsidecar"), []byte("catalog")

// boltMeta is the real Meta. bbolt trusts its own pages, so a database from an earlier run is only
// ever read, under guard, and the first Save replaces it with a new one.
type boltMeta struct {
	dir *directory
	db  *bbolt.DB
}

func (m *boltMeta) Load() ([]byte, error) {
	file, err := os.Open(m.dir.Path(catalogName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer unlockAndClose(file)
	size, err := realFile{file}.Size()
	if err != nil {
		return nil, err
	}
	if size < databaseSize {
		return nil, damage(m.dir, catalogName, "the file is cut short, to %d bytes", size)
	}
	value, err := readValue(file, size)
	if errors.Is(err, bolterrors.ErrTimeout) || errors.As(err, new(syscall.Errno)) {
		return nil, fmt.Errorf("cannot read %s: %w", file.Name(), err)
	} else if err != nil {
		return nil, damage(m.dir, catalogName, "%v", err)
	}
	return value, nil
}

// readValue turns the panics and memory faults with which bbolt meets a bad page into errors.
func readValue(file *os.File, size int64) (value []byte, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errors.New("a page is unreadable")
		}
	}()
	db, err := bbolt.Open(file.Name(), fileMode, &bbolt.Options{
		ReadOnly: true, Timeout: lockTimeout,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if err != nil {
		return nil, err
	}
	defer release(db)
	err = db.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket(bucketName); bucket != nil {
			if stored := bucket.Get(valueKey); len(stored) > 0 && int64(len(stored)) < size {
				value = bytes.Clone(stored)
				return nil
			}
		}
		return errors.New("its value is missing")
	})
	return value, err
}

func (m *boltMeta) Save(value []byte) error {
	if m.db != nil {
		return m.commit(value)
	}
	return m.replace(value)
}

// commit writes the value twice: if the newest meta page is damaged, bbolt silently uses the one before.
func (m *boltMeta) commit(value []byte) error {
	for range 2 {
		err := m.db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists(bucketName)
			if err != nil {
				return err
			}
			return bucket.Put(valueKey, value)
		})
		if err != nil {
			return fmt.Errorf("cannot save %s: %w", m.dir.Path(catalogName), err)
		}
	}
	return nil
}

func (m *boltMeta) replace(value []byte) (err error) {
	var file *os.File
	m.db, err = bbolt.Open(m.dir.Path(nextCatalogName), fileMode, &bbolt.Options{
		Timeout: lockTimeout,
		OpenFile: func(path string, flags int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(path, flags|os.O_TRUNC, mode)
			return file, err
		},
	})
	if err != nil {
		return fmt.Errorf("cannot write in the data directory %s: %w", m.dir.path, err)
	}
	if err := (realFile{file}).Allocate(databaseSize); err != nil {
		return err
	}
	if err := m.commit(value); err != nil {
		return err
	}
	if err := os.Rename(m.dir.Path(nextCatalogName), m.dir.Path(catalogName)); err != nil {
		return err
	}
	if err := m.dir.SyncDir(); err != nil {
		return err
	}
	// The room that the old database gave up is kept, if it can be, for a start on a full disk.
	if reserve, err := m.dir.Open(nextCatalogName, Create|Writable); err == nil {
		_ = reserve.Allocate(databaseSize)
		release(reserve)
	}
	return nil
}

// Close also releases the directory.
func (m *boltMeta) Close() error {
	defer m.dir.unlock()
	if m.db == nil {
		return nil
	}
	return m.db.Close()
}
