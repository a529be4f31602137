// Package discovery finds other daemons: it probes the seeds, and gossips with memberlist on the
// peer port. What it finds is only a suggestion. Package plan and the log decide who is a member.
package discovery
