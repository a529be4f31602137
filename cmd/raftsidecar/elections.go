package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"raftsidecar/internal/printable"
	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

func electionsCommand() *cobra.Command {
	var flags clientFlags
	return flags.asking(&cobra.Command{
		Use:   "elections",
		Short: "Show recent elections, vote by vote",
		Long: `Show the recent elections that this node knows of, oldest first, with each vote and its reason.
A pre-vote asks whether a campaign could win, and changes no term. A node votes only for a log
that goes at least as far as its own: by term, then by partition, then by the count in it.`,
		Args: takesNothing(),
	}, ipc.DefaultTimeout, func(ctx context.Context, daemon *client.Client, _ []string) error {
		elections, err := daemon.Elections(ctx)
		if err != nil {
			return err
		}
		return flags.print(ipc.ElectionsReply{Elections: append([]ipc.Election{}, elections...)}, "%s", formatElections(elections))
	})
}

func formatElections(elections []ipc.Election) string {
	if len(elections) == 0 {
		return "This node has seen no election since it started."
	}
	var text strings.Builder
	for _, election := range elections {
		text.WriteString(printable.Line(describeElection(election)) + "\n")
		if election.Cause != "" {
			text.WriteString("  cause: " + printable.Line(election.Cause) + "\n")
		}
		text.WriteString("  its log: " + describeLogEnd(election.Log) + "\n")
		var rows [][]string
		for _, vote := range election.Votes {
			answer := "NO"
			if vote.Granted {
				answer = "yes"
			}
			rows = append(rows, []string{vote.Voter, answer, vote.Reason, describeLogEnd(vote.Log)})
		}
		text.WriteString(table("  ", rows) + "\n")
	}
	return text.String()
}

func describeElection(election ipc.Election) string {
	granted := 0
	for _, vote := range election.Votes {
		if vote.Granted {
			granted++
		}
	}
	kind := "the election"
	if election.PreVote {
		kind = "a pre-vote"
	}
	tally := fmt.Sprintf("%s with %d of %s", kind, granted, count(election.Voters, "vote"))
	outcome := election.Outcome + " " + tally
	switch election.Outcome {
	case "open":
		outcome = "is still in " + tally
	case "unknown":
		outcome = "stood in " + kind + "; this node saw only the request"
	}
	return fmt.Sprintf("%s  term %d: %s %s", time.UnixMilli(election.Time).UTC().Format(timeLayout), election.Term, election.Candidate, outcome)
}

func describeLogEnd(end ipc.LogEnd) string {
	return fmt.Sprintf("term %d, index %d (partition %d, count %d)", end.Term, end.Index, end.Partition, end.Count)
}
