package members

import (
	"strconv"
	"strings"

	"raftsidecar/consensus/quorum"
	"raftsidecar/ipc"
)

// Name gives a node's name, or its ID if that is all that is known of it.
func (m *Members) Name(id quorum.ID) string {
	if id == m.Self.ID {
		return m.Self.Name
	}
	if member, found := m.Raft.Config().Member(id); found {
		return member.Name
	}
	for _, peer := range m.known() {
		if peer.ID == id {
			return peer.Name
		}
	}
	return id.String()
}

// Names lists nodes for a message, each in quotes.
func (m *Members) Names(ids []quorum.ID) string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = strconv.Quote(m.Name(id))
	}
	return strings.Join(names, ", ")
}

// Resolve finds the one member with this ID or name.
func (m *Members) Resolve(text string) (quorum.ID, *ipc.Error) {
	var all, matches []quorum.ID
	for _, member := range m.Raft.Config().Members {
		if member.ID.String() == text {
			return member.ID, nil
		}
		if all = append(all, member.ID); member.Name == text {
			matches = append(matches, member.ID)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return 0, ipc.Errorf(ipc.UnknownNode, "%d members are named %q; give one of their IDs: %v", len(matches), text, matches)
	case len(all) == 0:
		return 0, ipc.Errorf(ipc.UnknownNode, "this node is not in a cluster yet, so it knows no member %q", text)
	default:
		return 0, ipc.Errorf(ipc.UnknownNode, "no member has the name or ID %q; the members are %s", text, m.Names(all))
	}
}
