package sidecar

import (
	"context"
	"errors"
	"io"
	"time"

	"raftsidecar/consensus/storage"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/waits"
)

// backup is one on its way to a client, which asks for each piece.
type backup struct {
	content *io.PipeReader
	index   uint64
	offset  uint64
	idle    *time.Timer
}

const (
	backupPieceBytes = 1 << 20
	// A backup holds back compaction, so one that its client has left is ended.
	backupIdleLimit = time.Minute
)

func (d *daemon) serveBackup(client *connection, request *ipc.Request) {
	reply, err := d.nextPiece(client, request)
	if err != nil {
		client.endBackup()
		client.Send(ipc.AppendError(nil, request.ID, err))
		return
	}
	client.Send(ipc.AppendReply(nil, request.ID, reply))
}

func (d *daemon) nextPiece(client *connection, request *ipc.Request) (ipc.BackupReply, *ipc.Error) {
	if request.Offset == 0 {
		client.endBackup()
		index, err := d.await(context.Background(), func(id uint64, then waits.Then) { d.node.Barrier(id, request.Timeout, then) })
		if err != nil {
			return ipc.BackupReply{}, err
		}
		client.backup = d.startBackup(index)
	}
	b := client.backup
	if b == nil || b.offset != request.Offset {
		return ipc.BackupReply{}, ipc.Errorf(ipc.BadRequest, "no backup on this connection is at offset %d; start again at 0", request.Offset)
	}
	b.idle.Reset(backupIdleLimit)
	piece, err := io.ReadAll(io.LimitReader(b.content, backupPieceBytes))
	if err != nil {
		return ipc.BackupReply{}, ipc.Errorf(ipc.Refused, "the backup failed: %v", err)
	}
	b.offset += uint64(len(piece))
	done := len(piece) < backupPieceBytes
	if done {
		client.endBackup()
	}
	return ipc.BackupReply{Index: b.index, Data: piece, Done: done}, nil
}

func (d *daemon) startBackup(index uint64) *backup {
	content, sink := io.Pipe()
	go func() {
		err := d.store.WriteBackup(sink, index)
		if _, damaged := errors.AsType[*storage.DamageError](err); damaged {
			d.halt(err)
		}
		_ = sink.CloseWithError(err)
	}()
	return &backup{content: content, index: index, idle: time.AfterFunc(backupIdleLimit, func() { _ = content.Close() })}
}

func (c *connection) endBackup() {
	if c.backup != nil {
		c.backup.idle.Stop()
		_ = c.backup.content.Close()
		c.backup = nil
	}
}
