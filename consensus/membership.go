package consensus

import (
	"errors"
	"slices"

	"raftsidecar/consensus/quorum"
	"raftsidecar/consensus/record"
)

// Why ChangeConfig may refuse.
var (
	ErrNotNow         = errors.New("the leader is not ready for a change, or another is under way")
	ErrNoLiveMajority = errors.New("the new voters would have no live majority")
)

// Config gives the latest configuration in the log, which is the one in force.
func (r *Raft) Config() quorum.Config { return r.log.configs[len(r.log.configs)-1].config }

// ConfigIndex gives the index of that configuration, or of the snapshot that it came with.
func (r *Raft) ConfigIndex() uint64 { return r.log.configs[len(r.log.configs)-1].index }

// CommittedConfig gives the latest configuration that is known to be committed.
func (r *Raft) CommittedConfig() quorum.Config { return r.log.configAt(r.log.commit).config }

// Found begins the log of a new cluster on a blank node.
func (r *Raft) Found(config quorum.Config) {
	if r.log.end.Index != 0 {
		panic("founding over an existing log")
	}
	r.becomeFollower(r.vote.Term+1, 0)
	r.vote.For = r.id
	first := configRecord(config)
	first.Place(r.log.end, r.vote.Term, r.clock.Wall, true)
	r.log.append(first)
	r.timer.deadline = r.clock.Now
}

func configRecord(config quorum.Config) record.Record {
	return record.New(record.Fields{Kind: record.Config, Body: config.Encode()})
}

// MayChangeConfig reports whether a change may begin: one at a time, and only once this leader has
// committed in its own term, so that no change by an earlier leader can still surface.
func (r *Raft) MayChangeConfig() bool {
	return r.Accepting() && r.ConfigIndex() <= r.log.commit && !r.Config().Joint()
}

// ChangeConfig moves to target, through a joint configuration if the voters differ (paper §6).
func (r *Raft) ChangeConfig(target quorum.Config) error {
	if !r.MayChangeConfig() {
		return ErrNotNow
	}
	live := func(id quorum.ID) bool {
		follower := r.leading.follower(id)
		return id == r.id || follower != nil && r.alive(follower)
	}
	if !target.HasMajority(live) {
		return ErrNoLiveMajority
	}
	r.appendConfig(r.Config().Toward(target))
	return nil
}

func (r *Raft) appendConfig(config quorum.Config) {
	r.appendAsLeader(configRecord(config))
	r.trackMembers()
}

// advanceMembership finishes a joint change, whichever leader began it.
func (r *Raft) advanceMembership() {
	if r.log.commit < max(r.leading.termStart, r.ConfigIndex()) {
		return
	}
	if config := r.Config(); config.Joint() {
		r.appendConfig(config.Leave())
	} else if !config.IsVoter(r.id) {
		r.HandOver()
	}
}

func (r *Raft) trackMembers() {
	for _, config := range []quorum.Config{r.Config(), r.CommittedConfig()} {
		for _, member := range config.Members {
			if member.ID != r.id && r.leading.follower(member.ID) == nil {
				now := r.clock.Now
				r.leading.followers = append(r.leading.followers, &progress{
					id: member.ID, next: r.log.end.Index + 1, probing: true,
					tracked: now, heard: LongAgo, advanced: now, goal: max(r.log.commit, 1), goalSet: now,
				})
			}
		}
	}
}

// dropFormerMembers waits until their removal is committed, so that those in reach learn of it.
func (r *Raft) dropFormerMembers() {
	if r.ConfigIndex() > r.log.commit {
		return
	}
	r.leading.followers = slices.DeleteFunc(r.leading.followers, func(p *progress) bool {
		_, member := r.Config().Member(p.id)
		return !member
	})
}
