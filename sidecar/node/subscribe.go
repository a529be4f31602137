package node

import (
	"cmp"
	"time"

	"raftsidecar/consensus/record"
	"raftsidecar/ipc"
	"raftsidecar/sidecar/effects"
	"raftsidecar/sidecar/ledger"
	"raftsidecar/sidecar/waits"
)

// joining is a subscribe request on its way through the checks, any of which may have to wait.
type joining struct {
	n        *Node
	client   *client
	asker    effects.Asker
	after    uint64
	replica  string
	span     record.Span
	deadline time.Duration
	over     bool
}

func (n *Node) subscribe(c *client, asker effects.Asker, request *ipc.Request) {
	switch {
	case c.subscribing || n.feed.Subscribed(c.id):
		n.out.Fail(asker, ipc.Errorf(ipc.BadRequest, "this connection already has a subscription"))
		return
	case request.Replica != "" && request.After > 0 && c.cluster == "":
		n.out.Fail(asker, ipc.Errorf(ipc.BadRequest, "a replica that resumes must give hello the cluster that its state came from"))
		return
	}
	c.subscribing = true
	j := &joining{n: n, client: c, asker: asker, after: request.After, replica: request.Replica, span: request.Span, deadline: n.clock.Now + request.Timeout}
	if request.After > n.raft.Applied() {
		n.waits.Read(asker, request.Timeout, j.checkAhead)
	}
	// Index 1 founds the cluster, so a node that has applied it knows its cluster for good.
	n.Wait(c.id, waits.Committed, max(request.After, 1), request.Timeout, j.checkApp)
}

func (j *joining) checkAhead(clusterCommit uint64, err *ipc.Error) {
	if err == nil && j.after > clusterCommit {
		j.fail(ipc.Errorf(ipc.AheadOfLog, "the cluster's log ends at index %d, before %d: that index came from another cluster or history", clusterCommit, j.after))
	}
}

func (j *joining) checkApp(_ uint64, err *ipc.Error) {
	n := j.n
	switch app := n.ledger.App(); {
	case j.over:
	case err != nil:
		j.fail(err)
	case j.replica == "" || j.replica == app:
		j.start()
	case app != "":
		j.fail(ipc.Errorf(ipc.WrongApp, "this cluster holds the state of %q, not %q: one cluster carries one state machine", app, j.replica))
	default:
		// The name is for good, so a replica that could not start must not leave it.
		if err := cmp.Or(n.checkCluster(j.client), n.feed.Check(true, j.after, j.span)); err != nil {
			j.fail(err)
			return
		}
		n.forwarder.Submit(ledger.Op{Kind: ledger.NameApp, Name: j.replica}, j.deadline-n.clock.Now, func(_ ledger.Result, err *ipc.Error) {
			j.checkApp(0, err)
		})
	}
}

func (j *joining) start() {
	n, c := j.n, j.client
	if !n.out.Connected(c.id) {
		return
	}
	name := c.name
	if j.replica != "" {
		name = j.replica
	}
	if err := n.feed.Subscribe(c.id, name, j.replica != "", j.after, j.span); err != nil {
		j.fail(err)
		return
	}
	j.over, c.subscribing = true, false
	n.out.Reply(j.asker, ipc.SubscribeReply{Cluster: n.Cluster().String(), Commit: n.raft.Applied()})
}

func (j *joining) fail(err *ipc.Error) {
	if !j.over {
		j.over, j.client.subscribing = true, false
		j.n.out.Fail(j.asker, err)
	}
}
