package client

import (
	"context"
	"io"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
)

// Fence makes a request depend on a lock's token. The zero value is no fence.
type Fence struct {
	Lock  string
	Token uint64
}

// Proposal is commands that commit together or not at all.
type Proposal struct {
	Commands   [][]byte // each is one msgpack value
	Key        string
	Fence      Fence
	EventTimes []int64 // none, or one for each command, which may be record.NoTime

	// Session, Seq and Settled are for a caller that numbers its own commands. A Session ignores them.
	Session, Seq, Settled uint64
}

// fields copies the proposal, with its commands appended to body.
func (p *Proposal) fields(body []byte) record.Fields {
	for _, command := range p.Commands {
		body = ipc.AppendCommand(body, command)
	}
	return record.Fields{
		Count: len(p.Commands), Body: body, Session: p.Session, Seq: p.Seq, Settled: p.Settled,
		Key: []byte(p.Key), FenceLock: []byte(p.Fence.Lock), FenceToken: p.Fence.Token,
		EventTimes: append([]int64(nil), p.EventTimes...),
	}
}

// Result is the outcome of a proposal that committed.
type Result struct {
	Index     uint64 // of its first command
	Duplicate bool   // the key was known, and Index is that of the earlier request
}

func resultOf(reply *Event) (Result, error) { return Result{reply.Index, reply.Duplicate}, nil }
func indexOf(reply *Event) (uint64, error)  { return reply.Index, nil }

func (c *Client) perform(ctx context.Context, request *ipc.Request) error {
	_, err := call(ctx, c, request, indexOf)
	return err
}

// Propose makes one attempt, and waits until it has committed. A Session also retries.
func (c *Client) Propose(ctx context.Context, proposal Proposal) (Result, error) {
	return call(ctx, c, &ipc.Request{Op: ipc.OpPropose, Proposal: proposal.fields(nil)}, resultOf)
}

// Claim takes an idempotency key with no command.
func (c *Client) Claim(ctx context.Context, key string, fence Fence) (Result, error) {
	claim := Proposal{Key: key, Fence: fence}
	return call(ctx, c, &ipc.Request{Op: ipc.OpClaim, Proposal: claim.fields(nil)}, resultOf)
}

// NewSession opens a session, for a caller that numbers its own commands.
func (c *Client) NewSession(ctx context.Context) (ipc.SessionReply, error) {
	return fetch[ipc.SessionReply](ctx, c, &ipc.Request{Op: ipc.OpSession})
}

// Read gives an index: state that has reached it is linearizable.
func (c *Client) Read(ctx context.Context) (uint64, error) {
	return call(ctx, c, &ipc.Request{Op: ipc.OpRead}, indexOf)
}

// WaitOptions say where and how far an index must have come.
type WaitOptions struct {
	Node    string // default: this one
	Applied bool   // applied by the node's replicas, and not just committed
}

// Wait returns once a node has the index. It gives the index that the node has reached.
func (c *Client) Wait(ctx context.Context, index uint64, options WaitOptions) (uint64, error) {
	return call(ctx, c, &ipc.Request{Op: ipc.OpWait, Index: index, Node: options.Node, Applied: options.Applied}, indexOf)
}

// LockOptions say who wants a lock, and on what terms.
type LockOptions struct {
	Owner string
	TTL   time.Duration
	Wait  bool // queue until the context's deadline, in place of lock_held
}

// Lock takes a lock and gives its token. A caller that cancels a wait must call Release.
func (c *Client) Lock(ctx context.Context, name string, options LockOptions) (uint64, error) {
	request := ipc.Request{Op: ipc.OpLock, Name: name, Owner: options.Owner, TTL: options.TTL, Wait: options.Wait}
	reply, err := fetch[ipc.LockReply](ctx, c, &request)
	return reply.Token, err
}

// Renew gives a lock a full term again, counted from the start of this call.
func (c *Client) Renew(ctx context.Context, name string, token uint64) error {
	return c.perform(ctx, &ipc.Request{Op: ipc.OpRenew, Name: name, Token: token})
}

// Unlock releases a lock.
func (c *Client) Unlock(ctx context.Context, name string, token uint64) error {
	return c.perform(ctx, &ipc.Request{Op: ipc.OpUnlock, Name: name, Token: token})
}

// Release makes sure that the owner neither holds the lock nor waits for it.
func (c *Client) Release(ctx context.Context, name, owner string) error {
	return c.perform(ctx, &ipc.Request{Op: ipc.OpUnlock, Name: name, Owner: owner})
}

// Status gives the node's view of itself and its cluster.
func (c *Client) Status(ctx context.Context) (ipc.Status, error) {
	return fetch[ipc.Status](ctx, c, &ipc.Request{Op: ipc.OpStatus})
}

// Elections gives the recent elections, oldest first.
func (c *Client) Elections(ctx context.Context) ([]ipc.Election, error) {
	reply, err := fetch[ipc.ElectionsReply](ctx, c, &ipc.Request{Op: ipc.OpElections})
	return reply.Elections, err
}

// Init founds a cluster on this blank node, and gives its ID.
func (c *Client) Init(ctx context.Context) (string, error) {
	reply, err := fetch[ipc.InitReply](ctx, c, &ipc.Request{Op: ipc.OpInit})
	return reply.Cluster, err
}

// Transfer moves leadership to the node, or with "" to any other voter. It gives the new leader.
func (c *Client) Transfer(ctx context.Context, node string) (string, error) {
	reply, err := fetch[ipc.TransferReply](ctx, c, &ipc.Request{Op: ipc.OpTransfer, Node: node})
	return reply.Leader, err
}

// Voters makes exactly these nodes the voters, and gives the index of the change.
func (c *Client) Voters(ctx context.Context, nodes []string) (uint64, error) {
	return call(ctx, c, &ipc.Request{Op: ipc.OpVoters, Nodes: nodes}, indexOf)
}

// Remove takes members out, and gives the index of the change.
func (c *Client) Remove(ctx context.Context, nodes []string) (uint64, error) {
	return call(ctx, c, &ipc.Request{Op: ipc.OpRemove, Nodes: nodes}, indexOf)
}

// Snapshot has the node take a snapshot, and gives its index.
func (c *Client) Snapshot(ctx context.Context) (uint64, error) {
	return call(ctx, c, &ipc.Request{Op: ipc.OpSnapshot}, indexOf)
}

// Backup copies a backup of the node to file, and gives the last index in it.
func (c *Client) Backup(ctx context.Context, file io.Writer) (uint64, error) {
	for offset := uint64(0); ; {
		piece, err := fetch[ipc.BackupReply](ctx, c, &ipc.Request{Op: ipc.OpBackup, Offset: offset})
		if err != nil {
			return 0, err
		}
		if _, err := file.Write(piece.Data); err != nil {
			return 0, err
		}
		if offset += uint64(len(piece.Data)); piece.Done {
			return piece.Index, nil
		}
	}
}
