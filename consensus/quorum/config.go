package quorum

import (
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"raftsidecar/internal/unpack"
)

// Member is one node of the cluster. Its name and address are labels that may change.
type Member struct {
	ID      ID     `msgpack:"id"`
	Name    string `msgpack:"name"`
	Address string `msgpack:"address"`
	// ReadOnly is a node with voter = false, which is never promoted.
	ReadOnly bool `msgpack:"read_only"`
	// Standby is a node that an operator left out of the voters. It only replaces a dead voter.
	Standby bool `msgpack:"standby"`
}

// Config is the membership as the log records it. Members that do not vote are learners.
// A Config is shared once it is in the log: Clone it before any change.
type Config struct {
	Members []Member `msgpack:"members"`
	Voters  []ID     `msgpack:"voters"`
	// Outgoing holds the old voters during a joint change, and is empty otherwise.
	Outgoing []ID `msgpack:"outgoing"`
	// Removed holds the IDs that an operator took out. They never join again.
	Removed []ID `msgpack:"removed"`
}

// Joint reports whether decisions need both the old and the new majority.
func (c Config) Joint() bool { return len(c.Outgoing) > 0 }

// IsVoter reports whether id votes in either half.
func (c Config) IsVoter(id ID) bool {
	return slices.Contains(c.Voters, id) || slices.Contains(c.Outgoing, id)
}

// Member finds a member by its ID.
func (c Config) Member(id ID) (Member, bool) {
	for _, member := range c.Members {
		if member.ID == id {
			return member, true
		}
	}
	return Member{}, false
}

// Clone gives a copy that shares nothing.
func (c Config) Clone() Config {
	return Config{slices.Clone(c.Members), slices.Clone(c.Voters), slices.Clone(c.Outgoing), slices.Clone(c.Removed)}
}

// Toward gives the next configuration on the way from c to target, which is not joint. If the
// voters differ that is C(old,new), which keeps every old voter as a member until it is left.
func (c Config) Toward(target Config) Config {
	next := target.Clone()
	if SameIDs(c.Voters, target.Voters) {
		return next
	}
	next.Outgoing = slices.Clone(c.Voters)
	for _, member := range c.Members {
		if _, stays := target.Member(member.ID); !stays && c.IsVoter(member.ID) {
			next.Members = append(next.Members, member)
		}
	}
	return next
}

// Leave gives C(new) for a joint configuration, without the members that were removed.
func (c Config) Leave() Config {
	next := c.Clone()
	next.Outgoing = nil
	next.Members = slices.DeleteFunc(next.Members, func(m Member) bool { return slices.Contains(c.Removed, m.ID) })
	return next
}

// SameIDs reports whether two lists without repeats hold the same IDs, in any order.
func SameIDs(a, b []ID) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(id ID) bool { return !slices.Contains(b, id) })
}

// Encode gives the body of a configuration record.
func (c Config) Encode() []byte {
	body, err := msgpack.Marshal(c)
	if err != nil {
		panic(err) // plain structs always encode
	}
	return body
}

// Decode reads what Encode wrote.
func Decode(body []byte) (Config, error) {
	var config Config
	if err := unpack.Strict(body, &config); err != nil {
		return Config{}, fmt.Errorf("unreadable configuration: %w", err)
	}
	return config, nil
}
