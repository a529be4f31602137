package main

// edit replaces text that occurs exactly once in a file.
type edit struct{ file, old, new string }

// mutant is one planted bug, and the judges that should see it, cheapest first.
type mutant struct {
	bug    string
	judges []judge
	edit   edit
}

// judge is one package's tests, or those of them that match run.
type judge struct{ folder, run string }

var (
	scenarios = judge{"consensus", "TestScenarios"}
	storage   = judge{"consensus/storage", ""}
	ledger    = judge{"sidecar/ledger", ""}
	simulator = judge{"tests/sim", "TestSeeds"}
	parsers   = judge{"tests/fuzz", ""}
	fixtures  = judge{"tests/fixtures", "TestEarlier"}

	ofRaft    = []judge{scenarios, simulator}
	ofStorage = []judge{storage}
	ofLedger  = []judge{ledger}
	ofNode    = []judge{simulator}
	ofRig     = []judge{{"sidecar/node", ""}}
)

var mutants = []mutant{
	// A node that has missed something.
	{"reads are numbered alike after a restart", ofRaft, edit{"consensus/raft.go",
		"r.reads.start(options.Random.Uint64() >> 2)", "r.reads.start(0)"}},
	{"a request that a snapshot passed over counts as not applied", ofRig, edit{"sidecar/proposal/answers.go",
		"f.resolve(q, false)", "f.resolve(q, true)"}},

	// Durability.
	{"a follower acknowledges before its sync", ofRaft, edit{"consensus/follower.go",
		"reply.Index, reply.Seen = min(r.following.matched, r.log.durable),", "reply.Index, reply.Seen = r.following.matched,"}},
	{"the leader counts itself before its sync", ofRaft, edit{"consensus/leader.go",
		"return r.log.durable", "return r.log.end.Index"}},
	{"the node takes a write for done as it begins", ofNode, edit{"sidecar/node/disk.go",
		"\treturn w\n", "\tn.raft.Written(disk.State{})\n\treturn w\n"}},
	{"storage returns before the sync", ofStorage, edit{"consensus/storage/frame.go",
		"return w.file.Sync()", "return nil"}},
	{"a snapshot's name is not synced", ofStorage, edit{"consensus/storage/snapshot.go",
		"return s.fs.SyncDir()", "return nil"}},
	{"Raft does not save its vote", ofRaft, edit{"consensus/persistence.go",
		"vote := r.vote\n", "vote := disk.Vote{Term: r.vote.Term}\n"}},
	{"storage does not save a vote within a term", ofStorage, edit{"consensus/storage/write.go",
		"*w.Vote != s.catalog.Vote", "w.Vote.Term != s.catalog.Vote.Term"}},
	{"a vote is sent before it is durable", ofRaft, edit{"consensus/persistence.go",
		"case r.disk.durableVote == r.vote:", "case true:"}},
	{"records that were cut stay counted as durable", ofRaft, edit{"consensus/log.go",
		"min(l.handed, index-1), min(l.durable, index-1)", "min(l.handed, index-1), l.durable"}},

	// Elections.
	{"a vote ignores the log", ofRaft, edit{"consensus/vote.go",
		"case request.Log.Compare(end) < 0:", "case false:"}},
	{"a vote prefers the longer log to the later term", ofRaft, edit{"consensus/vote.go",
		"case request.Log.Compare(end) < 0:", "case request.Log.Index < end.Index:"}},
	{"two votes in a term", ofRaft, edit{"consensus/vote.go",
		"case request.Term == vote.Term && vote.For != 0 && vote.For != request.From:", "case false:"}},
	{"a pre-vote from an earlier campaign counts", ofRaft, edit{"consensus/election.go",
		"if m.Reason == Granted && m.Term != term {", "if false {"}},
	{"a node that hears its leader votes against it", ofRaft, edit{"consensus/vote.go",
		"case hearsLeader && !request.Transfer:", "case false:"}},
	{"half of the voters are a majority", ofRaft, edit{"consensus/quorum/majority.go",
		"(len(voters)/2 + 1)", "max(len(voters)/2, 1)"}},

	// Replication.
	{"an earlier term's entry commits by count", ofRaft, edit{"consensus/leader.go",
		"if agreed >= r.leading.termStart {", "if true {"}},
	{"a follower commits past what it matched", ofRaft, edit{"consensus/follower.go",
		"min(f.leaderCommit, f.matched))", "min(f.leaderCommit, r.log.end.Index))"}},
	{"a stale append cuts the log", ofRaft, edit{"consensus/follower.go",
		"if r.log.matches(next.Last(), next.Term()) {", "if next.Last() <= r.log.commit {"}},
	{"an append's previous term is not checked", ofRaft, edit{"consensus/follower.go",
		"if !r.log.matches(m.Index, m.LogTerm) {", "if m.Index > r.log.end.Index {"}},
	{"a deposed leader's appends are taken", ofRaft, edit{"consensus/raft.go",
		"case m.Term < r.vote.Term:", "case m.Term < r.vote.Term && (m.Kind != Append || r.state == Leader):"}},

	// Membership.
	{"a joint commit needs only the new majority", ofRaft, edit{"consensus/quorum/majority.go",
		"min(agreed(c.Voters, reached), agreed(c.Outgoing, reached))", "agreed(c.Voters, reached)"}},
	{"a joint commit needs only the old majority", ofRaft, edit{"consensus/quorum/majority.go",
		"\treturn min(agreed(c.Voters,", "\tif c.Joint() {\n\t\tc.Voters = c.Outgoing\n\t}\n\treturn min(agreed(c.Voters,"}},
	{"a joint election needs only the new majority", ofRaft, edit{"consensus/quorum/majority.go",
		"min(spare(c.Voters, alive), spare(c.Outgoing, alive))", "spare(c.Voters, alive)"}},
	{"a joint election needs only the old majority", ofRaft, edit{"consensus/quorum/majority.go",
		"min(spare(c.Voters, alive), spare(c.Outgoing, alive))", "spare(c.Outgoing, alive)"}},
	{"a second change begins during a joint one", ofRaft, edit{"consensus/membership.go",
		" && r.ConfigIndex() <= r.log.commit && !r.Config().Joint()", ""}},
	{"a joint configuration is left before it commits", ofRaft, edit{"consensus/membership.go",
		"max(r.leading.termStart, r.ConfigIndex())", "r.leading.termStart"}},
	{"a configuration that was cut stays in force", ofRaft, edit{"consensus/log.go",
		"for l.configs[len(l.configs)-1].index >= index {", "for false {"}},

	// Reads.
	{"a read has no quorum check", ofRaft, edit{"consensus/reads.go",
		"return l.follower(id).round", "return l.round"}},
	{"a read comes before the term's first commit", ofRaft, edit{"consensus/reads.go",
		"if r.log.commit < l.termStart {", "if false {"}},
	{"a read joins a batch that is already on its way", ofRaft, edit{"consensus/reads.go",
		"r.reads.wanted = r.reads.asked + 1", "r.reads.wanted = max(r.reads.asked, r.reads.confirmed+1)"}},

	// Exactly once, and locks.
	{"sessions are missing from a snapshot", ofLedger, edit{"sidecar/ledger/snapshot.go",
		"return encode(f)", "f.Sessions = nil\n\treturn encode(f)"}},
	{"keys are missing from a snapshot", ofLedger, edit{"sidecar/ledger/snapshot.go",
		"return encode(f)", "f.Keys = nil\n\treturn encode(f)"}},
	{"locks are missing from a snapshot", ofLedger, edit{"sidecar/ledger/snapshot.go",
		"return encode(f)", "f.Locks = nil\n\treturn encode(f)"}},
	{"a peer's snapshot leaves the old ledger", ofNode, edit{"sidecar/snapshots/transfer.go",
		"m.Ledger.Thaw(meta.Ledger)", "m.Ledger.Thaw(m.Ledger.Freeze())"}},
	{"a repeat is admitted again", ofLedger, edit{"sidecar/ledger/admission.go",
		"case proposal.Seq() < s.next:", "case false:"}},
	{"a key that is not applied yet is taken again", ofLedger, edit{"sidecar/ledger/admission.go",
		"entry, known := a.ahead.keys.find(hash)", "entry, known := keyEntry{}, false"}},
	{"a leader admits before it has applied the earlier terms", ofRaft, edit{"consensus/leader.go",
		" && r.log.applied.Index >= r.leading.termStart", ""}},
	{"a fence's token is not checked", ofLedger, edit{"sidecar/ledger/admission.go",
		"k == nil || k.token != token", "k == nil || token == 0"}},
	{"a new leader does not grant locks a full term", ofLedger, edit{"sidecar/ledger/admission.go",
		"k.waiters.list()), now}", "k.waiters.list()), k.touched}"}},
	{"an expiry ends a lock that was renewed", ofLedger, edit{"sidecar/ledger/locks.go",
		"if k.renewed == op.Index {", "if true {"}},
	{`a timeout says "not applied" after a copy was sent`, ofNode, edit{"sidecar/proposal/answers.go",
		"case r.sent:", "case false:"}},
	{`a shutdown says "not applied" after a copy was sent`, ofNode, edit{"sidecar/proposal/answers.go",
		"err.NotApplied = !r.sent", "err.NotApplied = true"}},

	// Damage, streams and compaction.
	{"the log's checksum is skipped", ofStorage, edit{"consensus/storage/reader.go",
		"if checksum(0, data) != h.checksum {", "if false {"}},
	{"a snapshot's checksum is skipped on reads", ofStorage, edit{"consensus/storage/snapshot.go",
		"if le.Uint32(raw[length:]) != checksum(blockSeed(r.number, block), raw[:length]) {", "if false {"}},
	{"a subscriber's cold path leaves a gap", ofNode, edit{"sidecar/feed/entries.go",
		"f.sendEntries(s, result.Records, result.Through)", "f.sendEntries(s, result.Records, through)"}},
	{"a snapshot is asked for past its index", ofNode, edit{"sidecar/feed/entries.go",
		"s.sent == s.marker {\n\t\tf.Out.Event(s.client, ipc.SnapshotRequestEvent{Index: s.marker})\n\t\ts.marker = 0\n\t}\n\tend := f.Raft.Applied()\n\tif s.marker != 0 {",
		"s.sent >= s.marker {\n\t\tf.Out.Event(s.client, ipc.SnapshotRequestEvent{Index: s.marker})\n\t\ts.marker = 0\n\t}\n\tend := f.Raft.Applied()\n\tif false {"}},
	{"storage compacts past its snapshot", ofStorage, edit{"consensus/storage/compact.go",
		"min(limits.Through, c.Snapshot.Index)", "limits.Through"}},
	{"commands are compacted under a snapshot that lacks them", ofNode, edit{"sidecar/snapshots/manager.go",
		"m.Ledger.LastCommand() <= m.current.Index && covers(m.current)", "covers(m.current)"}},
	{"a declared length is trusted", []judge{parsers}, edit{"internal/unpack/unpack.go",
		"ipc.CheckValue(data, maxDepth); err != nil", "ipc.CheckValue(data, maxDepth); err != nil && len(data) == 0"}},
	{"the stored form of a key changes", []judge{fixtures}, edit{"sidecar/ledger/keys.go",
		"keyHash(sum[:16])", "keyHash(sum[16:])"}},
}
