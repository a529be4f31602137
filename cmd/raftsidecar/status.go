package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"raftsidecar/internal/printable"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func statusCommand() *cobra.Command {
	var flags clientFlags
	return flags.asking(&cobra.Command{
		Use:   "status",
		Short: "Show this node and every member",
		Long: `Show this node and every member: role, health, lag, why a learner waits, and how many more
failures the cluster can take. It needs no majority. Lag is counted in indexes, and a path is hot
(fed from memory), cold (from disk) or snapshot. A partition is the stretch of time in the log that
the member has reached. A dash is what no leader has heard yet.

It exits with 0 whenever the daemon answers.`,
		Args: takesNothing(),
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, _ []string) error {
		status, err := daemon.Status(ctx)
		if err != nil {
			return err
		}
		return flags.print(status, "%s", formatStatus(status))
	})
}

// describeRole fits on a line, also that of `systemctl status`.
func describeRole(status ipc.Status) string {
	switch {
	case status.Role == ipc.Joining:
		return "joining a cluster"
	case status.Role == ipc.Leader:
		return fmt.Sprintf("leader in term %d", status.Term)
	case status.Leader == nil:
		return fmt.Sprintf("%s with no leader in term %d", status.Role, status.Term)
	default:
		return fmt.Sprintf("%s of leader %s in term %d", status.Role, *status.Leader, status.Term)
	}
}

func describeHealth(status ipc.Status) string {
	voters, up := 0, 0
	for _, member := range status.Members {
		if member.Voter || member.Outgoing {
			if voters++; member.Alive {
				up++
			}
		}
	}
	text := fmt.Sprintf("%d of %s up, ", up, count(voters, "voter"))
	switch {
	case status.Leader == nil:
		return "NO LEADER: writes and linearizable reads wait"
	case status.FailureTolerance == 0:
		text += "can take no failure"
	default:
		text += "can take " + count(status.FailureTolerance, "failure")
	}
	if status.Joint {
		text += "; the voters are changing"
	}
	if !status.Ready {
		text += "; this node or its app is catching up"
	}
	return text
}

func formatStatus(status ipc.Status) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s\n", printable.Line(status.Node), printable.Line(describeRole(status)))
	if status.Cluster != nil {
		text.WriteString(describeHealth(status) + "\n")
	}
	for _, notice := range status.Notices {
		text.WriteString("! " + printable.Line(notice) + "\n")
	}
	for _, rows := range [][][]string{memberRows(status), subscriberRows(status), factRows(status)} {
		if len(rows) > 1 {
			text.WriteString("\n" + table("", rows))
		}
	}
	return text.String()
}

func memberRows(status ipc.Status) [][]string {
	rows := [][]string{{"MEMBER", "ROLE", "HEALTH", "LAG", "PATH", "PARTITION", "ADDRESS", "ID"}}
	for _, member := range status.Members {
		role, health := string(member.Role), "up"
		position := []string{fmt.Sprint(member.Lag), orDash(member.Path), fmt.Sprint(member.Partition)}
		// Only a leader knows these, and a new one counts 0 for a member until it answers.
		if status.Leader == nil || member.Match == 0 {
			position = []string{"-", "-", "-"}
		}
		// Gossip is slow to notice a failure.
		if status.Leader == nil && member.ID != status.ID {
			health = "unknown"
		}
		switch {
		case status.Joint && member.Voter && !member.Outgoing:
			role += " (incoming)"
		case status.Joint && !member.Voter && member.Outgoing:
			role += " (outgoing)"
		}
		if !member.Alive {
			health = "DOWN"
		}
		rows = append(rows, slices.Concat([]string{member.Name, role, health}, position, []string{orDash(member.Address), member.ID, member.Reason}))
	}
	return rows
}

func subscriberRows(status ipc.Status) [][]string {
	rows := [][]string{{"SUBSCRIBER", "KIND", "APPLIED", "LAG", "PATH"}}
	for _, subscriber := range status.Subscribers {
		kind := "reader"
		if subscriber.Replica {
			kind = "replica"
		}
		rows = append(rows, []string{orDash(subscriber.Name), kind, fmt.Sprint(subscriber.Applied), fmt.Sprint(subscriber.Lag), orDash(subscriber.Path)})
	}
	return rows
}

func factRows(status ipc.Status) [][]string {
	node := []string{"node", fmt.Sprintf("%s, version %s", status.ID, status.Version)}
	if status.Cluster == nil {
		return [][]string{node, {"cluster", "none yet"}}
	}
	snapshot := "none"
	if status.SnapshotIndex > 0 {
		snapshot = fmt.Sprintf("at index %d, %s", status.SnapshotIndex, humanize.IBytes(status.SnapshotBytes))
	}
	cluster := *status.Cluster
	if status.App != "" {
		cluster += ", for the app " + status.App
	}
	return [][]string{
		{"log", fmt.Sprintf("committed through %d, held from %d; %s, with %s free",
			status.Commit, status.FirstIndex, humanize.IBytes(status.LogBytes), humanize.IBytes(status.FreeBytes))},
		{"snapshot", snapshot},
		{"in use", strings.Join([]string{
			count(status.Connections, "connection"), count(status.Sessions, "session"), count(status.Keys, "key"), count(status.Locks, "lock"),
		}, ", ")},
		node,
		{"cluster", cluster},
	}
}

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}
