package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"raftsidecar/ipc"
)

func TestStatusShowsTroubleAndKeepsNamesAsText(t *testing.T) {
	got := formatStatus(ipc.Status{
		Node: "a", ID: "01", Cluster: new("0c"), Role: ipc.Follower, Leader: new("b"), Term: 4, Ready: true, Joint: true,
		Notices: []string{"c is\ndown"},
		Members: []ipc.MemberStatus{
			{Name: "a", ID: "01", Address: "a:1", Role: ipc.Follower, Voter: true, Alive: true, Match: 20, Path: ipc.PathHot},
			{Name: "c\x1b[2J\t", ID: "03", Role: ipc.Follower, Outgoing: true, Match: 8, Lag: 12, Reason: "is being replaced"},
		},
	})
	want := `a: follower of leader b in term 4
1 of 2 voters up, can take no failure; the voters are changing
! c is\u000adown

MEMBER            ROLE                 HEALTH  LAG  PATH  PARTITION  ADDRESS  ID
a                 follower (incoming)  up      0    hot   0          a:1      01
c\u001b[2J\u0009  follower (outgoing)  DOWN    12   -     0          -        03  is being replaced
`
	if !strings.HasPrefix(got, want) {
		t.Fatal(got)
	}
}

func TestStatusWithNoLeaderCallsNobodyElseUp(t *testing.T) {
	rows := memberRows(ipc.Status{ID: "01", Members: []ipc.MemberStatus{{ID: "01", Alive: true}, {ID: "02", Alive: true}, {ID: "03"}}})
	if got := rows[1][2] + " " + rows[2][2] + " " + rows[3][2]; got != "up unknown DOWN" {
		t.Fatal(got)
	}
}

func TestStatusGivesNoLagForAMemberThatTheLeaderHasNotHeardFrom(t *testing.T) {
	rows := memberRows(ipc.Status{Leader: new("a"), Commit: 900, Members: []ipc.MemberStatus{{Lag: 900, Path: ipc.PathHot}}})
	if got := strings.Join(rows[1][2:6], " "); got != "DOWN - - -" {
		t.Fatal(got)
	}
}

func TestElectionsGiveEachVoteWithItsReason(t *testing.T) {
	got := formatElections([]ipc.Election{{
		Term: 6, Candidate: "a", Cause: "no leader was heard", Outcome: "lost", Voters: 3, Log: ipc.LogEnd{Term: 5, Index: 20, Count: 20},
		Votes: []ipc.Vote{
			{Voter: "a", Granted: true, Reason: "itself", Log: ipc.LogEnd{Term: 5, Index: 20, Count: 20}},
			{Voter: "b", Reason: "its log is longer", Log: ipc.LogEnd{Term: 5, Index: 21, Count: 21}},
		},
	}})
	want := `1970-01-01T00:00:00.000Z  term 6: a lost the election with 1 of 3 votes
  cause: no leader was heard
  its log: term 5, index 20 (partition 0, count 20)
  a  yes  itself             term 5, index 20 (partition 0, count 20)
  b  NO   its log is longer  term 5, index 21 (partition 0, count 21)

`
	if got != want {
		t.Fatal(got)
	}
}

func TestTheReferenceNamesEveryCommandAndFlag(t *testing.T) {
	reference, err := os.ReadFile("../../docs/cli.md")
	check(t, err)
	var visit func(*cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, command := range parent.Commands() {
			names := []string{"`" + strings.TrimPrefix(command.CommandPath(), "raftsidecar ")}
			command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
			for _, name := range names {
				if !strings.Contains(string(reference), name) {
					t.Errorf("%s: %s is missing", command.Name(), name)
				}
			}
			visit(command)
		}
	}
	visit(rootCommand())
}
