package ipc

import (
	"time"

	"raftsidecar/consensus/record"
)

// AppendRequest appends the frame that DecodeRequest turns into r. It checks nothing and allocates
// nothing. A zero Timeout leaves the daemon's default. A subscribe with no filter needs the Span
// record.Always().
func AppendRequest(dst []byte, r *Request) []byte {
	w := beginFrame(dst)
	w.text("op", string(r.Op))
	if r.Op != OpApplied {
		w.signed("id", r.ID)
	}
	if r.Timeout != 0 && r.Timeout != DefaultTimeout {
		w.signed("timeout_ms", (r.Timeout + time.Millisecond - 1).Milliseconds())
	}
	w.textIfAny("name", r.Name)
	w.textIfAny("node", r.Node)
	w.textIfAny("owner", r.Owner)
	switch r.Op {
	case OpHello:
		w.signed("version", int64(r.Version))
		w.textIfAny("cluster", r.Cluster)
	case OpPropose:
		w.conditions(&r.Proposal)
		w.commands(&r.Proposal)
	case OpClaim:
		w.conditions(&r.Proposal)
	case OpSubscribe:
		w.subscribe(r)
	case OpApplied, OpWait:
		w.unsigned("index", r.Index)
		if r.Applied {
			w.text("level", "applied")
		}
	case OpSnapshotChunk:
		w.snapshotChunk(r)
	case OpLock:
		w.signed("ttl_ms", r.TTL.Milliseconds())
		w.flagIfSet("wait", r.Wait)
	case OpRenew, OpUnlock:
		if r.Owner == "" {
			w.unsigned("token", r.Token)
		}
	case OpVoters, OpRemove:
		w.out = appendArray(w.key("nodes"), len(r.Nodes))
		for _, node := range r.Nodes {
			w.out = appendStr(w.out, node)
		}
	case OpBackup:
		w.unsigned("offset", r.Offset)
	case OpSession, OpRead, OpStatus, OpElections, OpInit, OpTransfer, OpSnapshot:
	}
	return w.end()
}

func (w *frameWriter) conditions(p *record.Fields) {
	if len(p.Key) > 0 {
		w.out = appendStr(w.key("key"), p.Key)
	}
	// A token with no lock is sent too, so that the daemon refuses it and nothing goes unfenced.
	if len(p.FenceLock) > 0 || p.FenceToken != 0 {
		w.out = appendUint(appendStr(appendArray(w.key("fence"), 2), p.FenceLock), p.FenceToken)
	}
}

func (w *frameWriter) commands(p *record.Fields) {
	if p.Session != 0 {
		w.unsigned("session", p.Session)
		w.unsigned("seq", p.Seq)
		w.unsigned("settled", p.Settled)
	}
	if len(p.EventTimes) > 0 {
		w.out = appendArray(w.key("event_times"), len(p.EventTimes))
		for _, eventTime := range p.EventTimes {
			w.out = appendEventTime(w.out, eventTime)
		}
	}
	w.out = append(appendArray(w.key("commands"), p.Count), p.Body...)
}

func appendEventTime(dst []byte, eventTime int64) []byte {
	if eventTime == record.NoTime {
		return append(dst, nilByte)
	}
	return appendInt(dst, eventTime)
}

func (w *frameWriter) subscribe(r *Request) {
	w.unsigned("after", r.After)
	w.textIfAny("replica", r.Replica)
	if r.Span.Low != record.Always().Low {
		w.signed("since", r.Span.Low)
	}
	if r.Span.High != record.Always().High {
		w.signed("until", r.Span.High+1)
	}
}

func (w *frameWriter) snapshotChunk(r *Request) {
	w.unsigned("index", r.Index)
	if r.Decline != "" {
		w.text("decline", r.Decline)
		return
	}
	w.unsigned("offset", r.Offset)
	w.flagIfSet("done", r.Done)
	w.out = AppendCommand(w.key("data"), r.Data)
}
