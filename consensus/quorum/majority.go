package quorum

import (
	"math"
	"slices"
)

// Agreed gives the highest value that a majority of each half has reached.
func (c Config) Agreed(reached func(ID) uint64) uint64 {
	if len(c.Voters) == 0 {
		return 0
	}
	return min(agreed(c.Voters, reached), agreed(c.Outgoing, reached))
}

func agreed(voters []ID, reached func(ID) uint64) uint64 {
	if len(voters) == 0 {
		return math.MaxUint64
	}
	values := make([]uint64, 0, 9)
	for _, id := range voters {
		values = append(values, reached(id))
	}
	slices.Sort(values)
	return values[(len(values)-1)/2]
}

// HasMajority reports whether a majority of each half satisfies yes.
func (c Config) HasMajority(yes func(ID) bool) bool { return c.Spare(yes) >= 0 }

// Spare gives how many more voters may fail before a majority is lost. It is negative if one is.
func (c Config) Spare(alive func(ID) bool) int {
	if c.Joint() {
		return min(spare(c.Voters, alive), spare(c.Outgoing, alive))
	}
	return spare(c.Voters, alive)
}

func spare(voters []ID, alive func(ID) bool) int {
	count := 0
	for _, id := range voters {
		if alive(id) {
			count++
		}
	}
	return count - (len(voters)/2 + 1)
}
