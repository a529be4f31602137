package storage_test

import (
	"bytes"
	"errors"
	"testing"

	"raftsidecar/consensus/disk"
	"raftsidecar/consensus/storage"
)

// FuzzLogFile replaces the newest segment. What is served must be a prefix of what was written.
func FuzzLogFile(f *testing.F) {
	whole := backedUp(f, 10)
	whole.append(300)
	whole.write(disk.Write{Records: batch(7, 1, 1), Seal: true})
	file, _ := whole.locate(whole.log[7])
	f.Add(whole.device.ReadFile(file))
	f.Add(make([]byte, smallSegment))
	f.Add(whole.device.ReadFile(whole.files("segment")[0]))
	f.Fuzz(func(t *testing.T, data []byte) {
		n := whole.fork()
		n.t = t
		n.device.WriteFile(file, data)
		if err := n.open(); err != nil {
			expectDamage(t, err, "")
			return
		}
		n.expectLog(whole.log[:max(n.State().Last, 6)])
	})
}

func FuzzSnapshotFile(f *testing.F) {
	whole := backedUp(f, 200)
	file := whole.files("snapshot")[0]
	f.Add(whole.device.ReadFile(file))
	f.Add(whole.device.ReadFile(file)[:100])
	f.Fuzz(func(t *testing.T, data []byte) {
		n := whole.fork()
		n.device.WriteFile(file, data)
		if err := n.open(); err == nil {
			if !bytes.Equal(must(readSnapshot(n.Store, 5, 77)), text(5, 0, 200)) {
				t.Fatal("a changed snapshot was served")
			}
		} else if version := new(storage.VersionError); !errors.As(err, &version) {
			expectDamage(t, err, file)
		}
	})
}

// FuzzBackupFile checks that exactly the backups that pass verification load, and then open.
func FuzzBackupFile(f *testing.F) {
	f.Add(backedUp(f, 100).backup(6))
	f.Add(backedUp(f, 0).backup(2)[:60])
	f.Add(newNode(f, smallSegment).backup(0))
	f.Fuzz(func(t *testing.T, data []byte) {
		info, verified := storage.VerifyBackup(bytes.NewReader(data))
		n := newNode(t, smallSegment)
		if loaded := n.LoadBackup(bytes.NewReader(data)); (loaded == nil) != (verified == nil) {
			t.Fatalf("verifying gave %v, but loading %v", verified, loaded)
		} else if loaded != nil {
			info.Last = 0
		}
		if check(t, n.open()); n.State().Last != info.Last {
			t.Fatalf("got %+v from %+v", n.State(), info)
		}
	})
}
