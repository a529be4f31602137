package consensus

import (
	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

const (
	// Past this many unanswered Appends, new records wait and so travel together.
	maxFlights = 64
	// An Append is at most this share of a follower's window, so that several overlap.
	appendsInWindow = 8
)

func (r *Raft) replicate() {
	for _, p := range r.leading.followers {
		r.replicateTo(p)
	}
}

func (r *Raft) replicateTo(p *progress) {
	if p.next <= r.log.floor.Index {
		return // nudge offers it the snapshot
	}
	if p.probing {
		if !p.probeSent {
			r.probe(p)
		}
		return
	}
	for p.next <= r.log.end.Index && p.inflightBytes < r.options.InflightBytes && len(p.inflight) < maxFlights {
		records := r.firstBatch(r.log.from(p.next))
		if len(records) > 0 {
			p.cold = nil
		} else if records = r.coldBatch(p); len(records) == 0 {
			break
		}
		r.sendAppend(p, records, false)
		r.noteSent(p, records)
	}
	if min(r.log.commit, p.next-1) > p.sentCommit {
		r.sendAppend(p, nil, true)
	}
}

// probe sends records only at the start of a term, where a match is likely. A later guess may fall
// inside one of our records; it then cannot match, because equal logs have equal records.
func (r *Raft) probe(p *progress) {
	var records []record.Record
	if p.next == r.leading.termStart {
		records = r.firstBatch(r.log.from(p.next))
		records = records[:min(len(records), 1)]
	}
	p.probeSent = true
	r.sendAppend(p, records, false)
}

func (r *Raft) firstBatch(records []record.Record) []record.Record {
	size := 0
	for count, next := range records {
		if size += len(next); count > 0 && size > r.options.InflightBytes/appendsInWindow {
			return records[:count]
		}
	}
	return records
}

// coldBatch takes the next records that were read from disk. A follower enters a partition only
// once what is in flight for the one before is acknowledged, unless that is little.
func (r *Raft) coldBatch(p *progress) []record.Record {
	if len(p.cold) == 0 {
		if !p.reading {
			p.reading = true
			r.options.Host.ReadCold(p.id, p.next, r.log.beforeTail.Index)
		}
		return nil
	}
	batch := r.firstBatch(p.cold)
	partition, bytes := p.partition, p.inflightBytes
	for count, next := range batch {
		if next.Partition() != partition && bytes >= r.options.InflightBytes/appendsInWindow {
			batch = batch[:count]
			break
		}
		partition, bytes = next.Partition(), bytes+len(next)
	}
	p.cold = p.cold[len(batch):]
	return batch
}

// SendCold takes what ReadCold asked for. The records are committed, so they are good in any term.
func (r *Raft) SendCold(follower quorum.ID, records []record.Record) {
	if r.state != Leader {
		return
	}
	if p := r.leading.follower(follower); p != nil {
		p.reading = false
		if len(records) > 0 && records[0].Index() == p.next && !p.probing {
			p.cold = records
		}
	}
}

func (r *Raft) sendAppend(p *progress, records []record.Record, quiet bool) {
	term, _ := r.log.termAt(p.next - 1)
	r.send(Message{Kind: Append, To: p.id, Index: p.next - 1, LogTerm: term, Commit: r.log.commit, Records: records, Quiet: quiet})
	p.sentCommit = r.log.commit
}

func (r *Raft) noteSent(p *progress, records []record.Record) {
	last := records[len(records)-1]
	sent := flight{last: last.Last()}
	for _, next := range records {
		sent.bytes += len(next)
	}
	if len(p.inflight) == 0 {
		p.advanced = r.clock.Now
	}
	p.inflight, p.inflightBytes = append(p.inflight, sent), p.inflightBytes+sent.bytes
	p.next, p.partition = sent.last+1, last.Partition()
}

// sendHeartbeat names the entry that the follower last acknowledged, because a heartbeat may
// overtake Appends. The follower checks it like any other.
func (r *Raft) sendHeartbeat(p *progress) {
	m := Message{Kind: Heartbeat, To: p.id, Commit: r.log.commit, Round: r.leading.round}
	if term, known := r.log.termAt(p.match); known {
		m.Index, m.LogTerm = p.match, term
	}
	r.send(m)
}

// nudge repairs the loss of a message. An empty Append after all that was sent costs little, and
// is rejected if any of it is missing.
func (r *Raft) nudge(p *progress) {
	r.checkPace(p)
	switch floor := r.log.floor; {
	case p.next <= floor.Index:
		r.send(Message{Kind: SnapshotOffer, To: p.id, Index: floor.Index, LogTerm: floor.Term, Commit: r.log.commit})
	case !r.alive(p):
	case p.probing:
		p.probeSent = false
	case p.match < p.next-1 && r.clock.Now-p.advanced >= r.options.Heartbeat:
		r.sendAppend(p, nil, false)
	}
}

func (r *Raft) hearFollower(m *Message) {
	if r.state != Leader {
		return
	}
	p := r.leading.follower(m.From)
	if p == nil || max(m.Index, m.Seen) > r.log.end.Index || m.Round > r.leading.round {
		return
	}
	p.heard, p.gone, p.round = r.clock.Now, false, max(p.round, m.Round)
	if m.Rejected {
		r.backUp(p, m)
		return
	}
	if m.Index > p.match {
		p.acknowledge(m.Index)
		p.advanced = r.clock.Now
	}
	if m.Seen >= p.next || p.probing && m.Seen == p.next-1 {
		p.restartAt(m.Seen+1, false)
		if m.Seen == r.log.end.Index {
			p.partition = r.log.end.Partition
		}
	}
}

// backUp follows a rejection. Lowering match is safe, since the commit index never falls, and it
// lets a follower that dropped a damaged last write have it again.
func (r *Raft) backUp(p *progress, m *Message) {
	if p.probing && m.Seen != p.next-1 {
		return // an answer to something sent before the probe
	}
	guess := r.log.lastAtMost(m.Index, m.LogTerm)
	p.match = min(p.match, guess)
	p.restartAt(guess+1, true)
}
