package main

import (
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestProposeAndFollowStreamAcrossARestartWithNoGapOrRepeat(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	daemon := s.daemon()
	follower := s.start("log", "--follow", "--json")
	writer := s.prepare("propose", "--timeout", "1m", "-")
	input, err := writer.StdinPipe()
	check(t, err)
	writer.start()

	// The line must commit although the input stays open, with half of the next in it.
	_, _ = io.WriteString(input, "1\n2")
	follower.says(`"command":1}\n`)
	_, _ = io.WriteString(input, "\n"+numberLines(3, 10_000))
	daemon.signal(syscall.SIGKILL).wait()
	_, _ = io.WriteString(input, numberLines(10_001, 20_000))
	check(t, input.Close())
	daemon = s.daemon()
	writer.exits(0)
	eventually(t, "the last command", func() bool { return strings.HasSuffix(follower.stdout.String(), ":20000}\n") })
	if got := commandsIn(t, follower.stdout.String()); !slices.Equal(got, strings.Fields(numberLines(1, 20_000))) {
		t.Fatalf("got %d commands, or their order is wrong", len(got))
	}

	daemon.signal(syscall.SIGTERM).exits(0)
	s.run(nil, "reset", "--yes")
	s.daemon()
	follower.exits(1)
	follower.says("wrong_cluster")
}

func TestAFailedProposeSaysExactlyWhatIsCommitted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	daemon := s.daemon()
	late := s.prepare("propose", "-")
	late.Stdin = strings.NewReader(numberLines(1, 100_000) + "oops\n7\n")
	late.start().exits(1)
	late.says(`line 100001 is not one JSON value.*\nLines 1 to 100000 are committed: 100000 commands`)
	if got := strings.Count(s.run(nil, "log"), "\n"); got != 100_000 {
		t.Fatal(got)
	}

	writer := s.prepare("propose", "--timeout", "4s", "-")
	input, err := writer.StdinPipe()
	check(t, err)
	writer.start()
	_, _ = io.WriteString(input, "\"first\"\n")
	s.start("log", "--follow", "--after", "100000").says(`"first"`)
	daemon.signal(syscall.SIGSTOP)
	_, _ = io.WriteString(input, "2\n3\n")
	writer.exits(1)
	writer.says(`Lines 1 to 1 are committed.*\nLines 2 to 3 may or may not`)
}

func TestLogStartsAtTheFirstIndexHeldUnlessToldWhere(t *testing.T) {
	t.Parallel()
	s := newSite(t, "RAFTSIDECAR_LOG_SEGMENT_SIZE=64KiB", "RAFTSIDECAR_LOG_SNAPSHOT_AFTER=64KiB", "RAFTSIDECAR_LOG_RETENTION=1ms")
	s.daemon()
	eventually(t, "compaction", func() bool {
		s.run(strings.NewReader(numberLines(1, 20_000)), "propose", "-")
		return statusOf(s.socket).FirstIndex > 1
	})
	whole := s.start("log")
	whole.exits(0)
	whole.says(`the log is compacted; starting at index \d+`)
	pinned := s.start("log", "--after", "0")
	pinned.exits(1)
	pinned.says(`\(compacted\)`)
}

func TestInputInAnotherFormIsNamed(t *testing.T) {
	for input, want := range map[string]string{
		"1\r2\r":                            "line 1 has a bare CR",
		"\xff\xfe1\x00\n\x00":               "UTF-16",
		"\"caf\xe9\"":                       "not UTF-8",
		"[\n1,\n2\n]":                       "jq -c",
		"1\n# note":                         "line 2 is a comment",
		`{"a": -Infinity}`:                  "no NaN or Infinity",
		strings.Repeat(" ", 2*maxLineBytes): "is over 32 MiB",
	} {
		err := gather(t.Context(), new(lineParser).read(t.Context(), strings.NewReader(input)), true).err
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %s", input, err, want)
		}
	}
}

func TestTimesAreReadExactlyOrRefused(t *testing.T) {
	want := time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC).UnixMilli()
	for _, text := range []string{"2026-01-31", "2026-01-31T00:00:00Z", "2026-01-31 01:00:00.0004+01:00", "2026-01-31t00:00z", "1769817600000"} {
		var flag timeFlag
		if err := flag.Set(text); err != nil || *flag.millis != want {
			t.Errorf("%s: %v, %v", text, orZero(flag.millis), err)
		}
	}
	for _, text := range []string{"", "15", "1769817600", "1769817600000000", "20260131", "2026-01-31T00:00:00", "01/02/2026", "-5m"} {
		if new(timeFlag).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	for text, age := range map[string]time.Duration{"15m": 15 * time.Minute, "7d": 168 * time.Hour} {
		var flag timeFlag
		earliest := time.Now().Add(-age).UnixMilli()
		if check(t, flag.Set(text)); *flag.millis < earliest || *flag.millis > time.Now().Add(-age).UnixMilli() {
			t.Errorf("%s is %v", text, time.UnixMilli(*flag.millis))
		}
	}
}
