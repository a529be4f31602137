package cluster

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
)

// Other tests are worth only as much as these checks, so each is shown to fail.

func TestMain(m *testing.M) { Main(m) }

func TestTheCheckerFindsEachKindOfFault(t *testing.T) {
	w := &writer{id: 7, node: &Node{}, submitted: 3, indexes: []uint64{10, 11, 15}}
	load := &Load{writers: []*writer{w}}
	type entry struct {
		index, number uint64
		size          int
	}
	check := func(entries ...entry) error {
		state := State{}
		for _, e := range entries {
			if err := state.Apply(e.index, numbered(newCommand(w.id, e.size), e.number)); err != nil {
				return err
			}
		}
		return load.Check(state, load.Acknowledged())
	}
	first, second, third := entry{10, 1, 0}, entry{11, 2, 0}, entry{15, 3, 0}
	Must(t, check(first, second, third))
	for name, entries := range map[string][]entry{
		"a gap":        {first, third},
		"a lost end":   {first, second},
		"a repeat":     {first, second, {12, 2, 0}, third},
		"a swap":       {{10, 2, 0}, {11, 1, 0}, third},
		"a move":       {first, {12, 2, 0}, third},
		"a change":     {first, {11, 2, 100}, third},
		"an invention": {first, second, third, {16, 4, 0}},
	} {
		if check(entries...) == nil {
			t.Errorf("%s passes", name)
		}
	}
}

func TestARestoreMustBeItsSnapshotExactly(t *testing.T) {
	snapshot, err := io.ReadAll(snapshotHeader{Index: 9, Padding: 100, State: State{7: {1, 2}}}.encode())
	Must(t, err)
	restore := func(data []byte) error {
		var r restoration
		if err := r.add(9, 0, data[:5], false); err != nil {
			return err
		}
		return r.add(9, 5, data[5:], true)
	}
	Must(t, restore(snapshot))
	last := len(snapshot) - 1
	for name, data := range map[string][]byte{
		"short":   snapshot[:last],
		"long":    append(snapshot[:last+1:last+1], 0),
		"altered": append(snapshot[:last:last], ^snapshot[last]),
	} {
		if restore(data) == nil {
			t.Errorf("a restore that is %s passes", name)
		}
	}
}

func TestADaemonThatEndsUnaskedFailsTheTest(t *testing.T) {
	t.Parallel()
	inner := &standalone{}
	inner.run(func(t T) {
		n := Start(t, 1, Options{}).Nodes[0]
		n.Signal(syscall.SIGKILL)
		Await(t, "its end", n.Exited)
	})
	if !strings.Contains(fmt.Sprint(inner.failures), "n1 ended by itself") {
		t.Fatal(inner.failures)
	}
}

func needLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("this needs Linux")
	}
}

func TestACutStopsOneLinkAndNoOther(t *testing.T) {
	needLinux(t)
	t.Parallel()
	c := Start(t, 3, Options{Proxy: true, Settings: Settings{"raft.election_timeout": "3s"}})
	leader := c.Leader()
	cutOff, other := c.Except(leader)[0], c.Except(leader)[1]
	c.Cut(leader, cutOff)
	result, err := other.Session().Propose(c.Context(), client.Proposal{Commands: [][]byte{{1}}})
	Must(t, err)
	if status := cutOff.Await("silence", func(s ipc.Status) bool { return s.Leader == nil }); status.LastIndex >= result.Index {
		t.Fatalf("index %d crossed the cut", result.Index)
	}
	c.Heal()
	cutOff.Await("the command", func(s ipc.Status) bool { return s.Commit >= result.Index })
}

func TestNoDaemonOutlivesAKilledTest(t *testing.T) {
	needLinux(t)
	const folderVariable = "CLUSTER_TEST_FOLDER"
	if folder := os.Getenv(folderVariable); folder != "" {
		fmt.Println(Start(t, 1, Options{Folder: folder}).Nodes[0].Socket)
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), folderVariable+"="+New(t, 0, Options{}).Folder, "RAFTSIDECAR_BIN="+Binary(t))
	_, err := child.StdinPipe()
	Must(t, err)
	output, err := child.StdoutPipe()
	Must(t, err)
	Must(t, child.Start())
	socket, err := bufio.NewReader(output).ReadString('\n')
	Must(t, err)
	orphan := &Node{Socket: strings.TrimSpace(socket)}
	_, err = orphan.TryStatus()
	Must(t, err)
	Must(t, child.Process.Kill())
	_ = child.Wait()
	Await(t, "the daemon's end", func() bool { _, err := orphan.TryStatus(); return err != nil })
}
