package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"raftsidecar/consensus/quorum"
)

// SetVoters makes exactly these members the voters. All others become standbys, which the planner
// promotes only in place of a dead voter.
func SetVoters(view View, ids []quorum.ID) (quorum.Config, error) {
	ids, err := view.checkNamed(ids)
	if err != nil {
		return quorum.Config{}, err
	}
	target := view.Config.Clone()
	target.Voters = ids
	for i, member := range target.Members {
		votes := slices.Contains(ids, member.ID)
		if votes && member.ReadOnly {
			return quorum.Config{}, fmt.Errorf("%s has voter = false: change that and restart it first", member.Name)
		}
		target.Members[i].Standby = !votes
	}
	return view.checkSafe(target)
}

// Remove takes these members out for good.
func Remove(view View, ids []quorum.ID) (quorum.Config, error) {
	ids, err := view.checkNamed(ids)
	if err != nil {
		return quorum.Config{}, err
	}
	target := view.Config.Clone()
	target.Voters = slices.DeleteFunc(target.Voters, func(id quorum.ID) bool { return slices.Contains(ids, id) })
	target.Members = slices.DeleteFunc(target.Members, func(m quorum.Member) bool { return slices.Contains(ids, m.ID) })
	target.Removed = append(target.Removed, ids...)
	target.Removed = target.Removed[max(0, len(target.Removed)-MaxRemoved):]
	if len(target.Voters) == 0 {
		return quorum.Config{}, errors.New("that would leave no voter: first choose others with `raftsidecar voters`")
	}
	return view.checkSafe(target)
}

// checkNamed gives the IDs in order and without repeats, if they are all members.
func (v View) checkNamed(ids []quorum.ID) ([]quorum.ID, error) {
	if v.Config.Joint() {
		return nil, errors.New("another change of voters is under way: try again")
	}
	if len(ids) == 0 {
		return nil, errors.New("name at least one node")
	}
	for _, id := range ids {
		if _, found := v.Config.Member(id); !found {
			return nil, fmt.Errorf("node %s is not a member: `raftsidecar status` lists them", id)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), nil
}

// checkSafe refuses a change that could not commit: once begun, it would stop all writes.
func (v View) checkSafe(target quorum.Config) (quorum.Config, error) {
	if !v.Config.HasMajority(v.alive) {
		return quorum.Config{}, fmt.Errorf("a change needs a majority of the present voters, and these are down: %s; "+
			"if they are gone for good, see `raftsidecar recover`", unfit(v.Config, v.alive))
	}
	fit := func(id quorum.ID) bool { return v.alive(id) && (v.Config.IsVoter(id) || v.Health[id].CaughtUp) }
	if !target.HasMajority(fit) {
		return quorum.Config{}, fmt.Errorf("the new voters would have no live majority, since these are down or "+
			"still catching up: %s", unfit(target, fit))
	}
	return target, nil
}

func unfit(config quorum.Config, fit func(quorum.ID) bool) string {
	var names []string
	for _, member := range config.Members {
		if config.IsVoter(member.ID) && !fit(member.ID) {
			names = append(names, member.Name)
		}
	}
	return strings.Join(names, ", ")
}
