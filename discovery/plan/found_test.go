package plan

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"raftsidecar/consensus/quorum"
)

func blankSeeds(count int) []Seed {
	var seeds []Seed
	for id := range quorum.ID(count) {
		peer := peerOf(id + 1)
		seeds = append(seeds, Seed{Address: peer.Address, Peer: &peer})
	}
	return seeds
}

func TestLowestSeedThatMayVoteFoundsWithAllSeeds(t *testing.T) {
	seeds := blankSeeds(4)
	seeds[0].Peer.ReadOnly = true
	for _, seed := range seeds {
		config, found, reason := Found(*seed.Peer, seeds)
		if found != (seed.Peer.ID == 2) {
			t.Fatalf("%s: found = %t: %s", seed.Peer.Name, found, reason)
		}
		if found && (len(config.Members) != 4 || !slices.Equal(config.Voters, ids{2, 3, 4})) {
			t.Fatalf("founded %+v", config)
		}
	}
}

func TestFoundingWaitsAndSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		change func(self *Peer, seeds []Seed) []Seed
		reason string
	}{
		"two of three come back blank": {func(_ *Peer, s []Seed) []Seed { s[2].Peer.Cluster = 7; return s }, "leader of cluster 0000000000000007"},
		"the survivor is down":         {func(_ *Peer, s []Seed) []Seed { s[2] = Seed{Address: "x", Problem: "why"}; return s }, "seed x: why"},
		"this node heard of state":     {func(p *Peer, s []Seed) []Seed { p.HeardState = true; return s }, "heard from"},
		"a seed heard of state":        {func(_ *Peer, s []Seed) []Seed { s[1].Peer.HeardState = true; return s }, "heard from"},
		"this node has state":          {func(p *Peer, s []Seed) []Seed { p.Cluster = 7; return s }, "belongs to"},
		"no seeds":                     {func(*Peer, []Seed) []Seed { return nil }, "raftsidecar init"},
		"one seed":                     {func(_ *Peer, s []Seed) []Seed { return s[:1] }, "raftsidecar init"},
		"one silent seed":              {func(*Peer, []Seed) []Seed { return []Seed{{Address: "x"}} }, "raftsidecar init"},
		"a name with many addresses":   {func(_ *Peer, s []Seed) []Seed { s[1].Ambiguous = true; return s }, "raftsidecar init"},
		"another seed list":            {func(_ *Peer, s []Seed) []Seed { s[1].Peer.SeedsHash = 9; return s }, "another seed list"},
		"one node twice":               {func(_ *Peer, s []Seed) []Seed { s[1].Peer = s[0].Peer; return s }, "same node"},
		"not a seed":                   {func(_ *Peer, s []Seed) []Seed { return s[1:] }, "not a seed"},
		"nobody may vote": {func(_ *Peer, s []Seed) []Seed {
			s[0].Peer.ReadOnly, s[1].Peer.ReadOnly = true, true
			return s[:2]
		}, "voter = false"},
	} {
		self := peerOf(1)
		seeds := c.change(&self, blankSeeds(3))
		if _, found, reason := Found(self, seeds); found || !strings.Contains(reason, c.reason) {
			t.Errorf("%s: found = %t, reason %q", name, found, reason)
		}
	}
}

func TestNoNodeIsInTwoFoundedClusters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		peers := make([]Peer, 4)
		for i := range peers {
			peers[i] = peerOf(quorum.ID(i + 1))
			peers[i].ReadOnly = rapid.IntRange(0, 4).Draw(t, "read only") == 0
			peers[i].SeedsHash = rapid.SampledFrom([]uint64{0b0011, 0b1100, 0b0111, 0b1111}).Draw(t, "seeds as bits")
		}
		taken := map[quorum.ID]bool{}
		for _, self := range peers {
			var seeds []Seed
			for i := range peers {
				if self.SeedsHash&(1<<i) != 0 {
					seeds = append(seeds, Seed{Peer: &peers[i]})
				}
			}
			config, _, _ := Found(self, rapid.Permutation(seeds).Draw(t, "order"))
			for _, member := range config.Members {
				if taken[member.ID] {
					t.Fatalf("%s is in two clusters", member.Name)
				}
				taken[member.ID] = true
			}
		}
	})
}
