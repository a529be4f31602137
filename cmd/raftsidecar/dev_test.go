package main

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"raftsidecar/ipc"
)

func startedBy(t *testing.T, dev *program) (pids []int) {
	for _, match := range regexp.MustCompile(`pid (\d+)`).FindAllStringSubmatch(dev.stdout.String(), -1) {
		pids = append(pids, number(t, match[1]))
	}
	return pids
}

func TestDevCarriesARealFileSurvivesAKillAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.environ = []string{"TMPDIR=" + s.folder, "RAFTSIDECAR_NODE_NAME=not-for-dev"}
	dev := s.start("dev")
	sockets := dev.says(`n1 +http://127\S+ +(\S+)\n +n2 +\S+ +(\S+)\n +n3 +\S+ +(\S+)\n`)
	s.socket = sockets[0]
	eventually(t, "three voters", func() bool { return statusOf(s.socket).FailureTolerance == 1 })
	if status := s.run(nil, "status"); !strings.Contains(status, "3 of 3 voters up, can take 1 failure") {
		t.Fatal(status)
	}

	root, err := exec.Command("go", "env", "GOROOT").Output()
	check(t, err)
	file, err := os.ReadFile(strings.TrimSpace(string(root)) + "/api/go1.txt")
	check(t, err)
	var input bytes.Buffer
	for line := range strings.Lines(string(file)) {
		check(t, json.NewEncoder(&input).Encode(line))
	}
	follower := slices.IndexFunc(sockets, func(socket string) bool { return statusOf(socket).Role != ipc.Leader })
	s.run(&input, "propose", "--socket", sockets[follower], "-")
	var output strings.Builder
	for _, command := range commandsIn(t, s.run(nil, "log", "--json", "--socket", sockets[(follower+1)%3])) {
		var line string
		check(t, json.Unmarshal([]byte(command), &line))
		output.WriteString(line)
	}
	if output.String() != string(file) {
		t.Fatalf("%d bytes went in, and %d other ones came out", len(file), output.Len())
	}

	s.run(nil, "transfer", "n2")
	check(t, syscall.Kill(number(t, dev.says(`started n2, pid (\d+)`)[0]), syscall.SIGKILL))
	index := strings.TrimSpace(s.run(nil, "propose", `"after the kill"`))
	dev.says(`(?s)n2 was ended by SIGKILL.*started n2`)
	s.run(nil, "wait", index, "--node", "n2", "--timeout", "1m")
	if elections := s.run(nil, "elections"); !regexp.MustCompile(`term \d+: n[13] `).MatchString(elections) {
		t.Fatal(elections)
	}
	if removed := s.run(nil, "remove", "n3"); !strings.HasPrefix(removed, "Removed n3") {
		t.Fatal(removed)
	}
	s.run(nil, "voters", "n1")
	eventually(t, "one voter and a learner", func() bool { return statusOf(sockets[1]).Role == ipc.Learner })

	dev.signal(syscall.SIGINT).exits(0)
	if left, _ := os.ReadDir(s.folder); len(left) > 0 || slices.ContainsFunc(startedBy(t, dev), alive) {
		t.Fatal("something is left:", left)
	}
}

func TestNothingOutlivesAKilledDevAndItsDataComesBack(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	dev := s.start("dev", "--dir", "it's here", "--", "sh", "-c",
		`sleep 600 & raftsidecar propose "\"$RAFTSIDECAR_NODE\"" && echo "wrote, pid $!"; wait`)
	for _, node := range []string{"n1", "n2", "n3"} {
		dev.says(node + ` app \| wrote`)
	}
	second := s.start("dev", "--dir", "it's here")
	second.exits(1)
	second.says("another `raftsidecar dev` is using")

	dev.signal(syscall.SIGKILL).wait()
	pids := startedBy(t, dev)
	eventually(t, "the end of every daemon, app and child", func() bool { return len(pids) == 9 && !slices.ContainsFunc(pids, alive) })

	again := s.start("dev", "--dir", "it's here", "--", "sh", "-c", `raftsidecar log | cut -f3 | sort | xargs; exit 7`)
	again.exits(7)
	again.says(`n3 app \| n1 n2 n3\n`)
}
