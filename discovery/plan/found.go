package plan

import (
	"cmp"
	"fmt"
	"slices"

	"raftsidecar/consensus/quorum"
)

// Seed is the outcome of asking one configured seed who it is.
type Seed struct {
	Address string
	// Peer is nil if there was no answer, and then Problem says why.
	Peer    *Peer
	Problem string
	// Ambiguous is set if the name has several addresses, so it may mean other nodes elsewhere.
	Ambiguous bool
}

const initAdvice = "to start a new cluster, run `raftsidecar init` on one node"

// Found says whether this blank node founds a cluster now, and with what first configuration.
// Otherwise reason says what it waits for.
//
// Every seed must answer, so a seed that holds data is never overlooked. All seeds must have the
// same list, so they agree on the one founder: the seed with the lowest ID that may vote.
func Found(self Peer, seeds []Seed) (config quorum.Config, found bool, reason string) {
	if reason = cmp.Or(clusterExists(self, seeds), seedsUnfit(seeds), seedsDisagree(self, seeds)); reason != "" {
		return quorum.Config{}, false, reason
	}
	for _, seed := range seeds {
		config.Members = append(config.Members, seed.Peer.member())
	}
	slices.SortFunc(config.Members, func(a, b quorum.Member) int { return cmp.Compare(a.ID, b.ID) })
	for _, member := range config.Members {
		if !member.ReadOnly {
			config.Voters = append(config.Voters, member.ID)
		}
	}
	if len(config.Voters) == 0 {
		return quorum.Config{}, false, "every seed has voter = false; " + initAdvice + " that may vote"
	}
	if founder, _ := config.Member(config.Voters[0]); founder.ID != self.ID {
		return quorum.Config{}, false, fmt.Sprintf("waiting for the seed %s to found the cluster", founder.Name)
	}
	return config, true, fmt.Sprintf("all %d seeds are blank and have the same seed list", len(seeds))
}

func clusterExists(self Peer, seeds []Seed) string {
	if self.Cluster != 0 {
		return "this node belongs to cluster " + self.Cluster.String()
	}
	heard := self.HeardState
	for _, seed := range seeds {
		if seed.Peer == nil {
			continue
		}
		if seed.Peer.Cluster != 0 {
			return fmt.Sprintf("waiting for the leader of cluster %s, found at seed %s, to add this node",
				seed.Peer.Cluster, seed.Address)
		}
		heard = heard || seed.Peer.HeardState
	}
	if heard {
		return "a node with data has been heard from, so this node waits to be added to its cluster; " +
			"if that cluster is gone for good, run `raftsidecar init` on one node"
	}
	return ""
}

func seedsUnfit(seeds []Seed) string {
	if len(seeds) == 0 {
		return "there are no seeds: set cluster.seeds to join a cluster; " + initAdvice
	}
	for _, seed := range seeds {
		if seed.Ambiguous {
			return fmt.Sprintf("seed %s has several addresses, so it cannot found a cluster; %s", seed.Address, initAdvice)
		}
	}
	for _, seed := range seeds {
		if seed.Peer != nil {
			continue
		}
		waiting := fmt.Sprintf("waiting for seed %s: %s", seed.Address, cmp.Or(seed.Problem, "no answer"))
		if len(seeds) == 1 {
			waiting += "; " + initAdvice
		}
		return waiting
	}
	if len(seeds) == 1 {
		return "a single seed cannot found a cluster; " + initAdvice
	}
	return ""
}

func seedsDisagree(self Peer, seeds []Seed) string {
	if slices.ContainsFunc(seeds, func(seed Seed) bool { return seed.Peer == nil }) {
		return ""
	}
	isSeed := slices.ContainsFunc(seeds, func(seed Seed) bool { return seed.Peer.ID == self.ID })
	if !isSeed {
		return "this node is not a seed, so it waits for the seeds to found a cluster"
	}
	for i, seed := range seeds {
		if seed.Peer.SeedsHash != self.SeedsHash {
			return fmt.Sprintf("seed %s has another seed list: give all seeds the same list, or, %s", seed.Address, initAdvice)
		}
		for _, earlier := range seeds[:i] {
			if earlier.Peer.ID == seed.Peer.ID {
				return fmt.Sprintf("seeds %s and %s are the same node: list it once, or, %s", earlier.Address, seed.Address, initAdvice)
			}
		}
	}
	return ""
}
