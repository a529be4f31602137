package daemon

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"raftsidecar/tests/cluster"
)

func TestTheRubyExampleProposesAndFollowsAcrossARestart(t *testing.T) {
	t.Parallel()
	if exec.CommandContext(t.Context(), "ruby", "-rmsgpack", "-e", "").Run() != nil && os.Getenv("CI") == "" {
		t.Skip("this needs ruby and its msgpack")
	}
	c := cluster.Start(t, 1, cluster.Options{})
	node := c.Leader()
	ruby := func(args ...string) *exec.Cmd {
		command := exec.CommandContext(c.Context(), "ruby", append([]string{"../../examples/raw/client.rb"}, args...)...)
		command.Env, command.Stderr = append(os.Environ(), "RAFTSIDECAR_SOCKET="+node.Socket), os.Stderr
		return command
	}

	follower := ruby("follow")
	output, err := follower.StdoutPipe()
	cluster.Must(t, err)
	cluster.Must(t, follower.Start())
	defer func() { _, _ = follower.Process.Kill(), follower.Wait() }()
	lines := bufio.NewScanner(output)

	proposeAndFollow := func(commands ...string) {
		printed, err := ruby(append([]string{"propose"}, commands...)...).Output()
		indexes := strings.Fields(string(printed))
		if err != nil || len(indexes) != len(commands) {
			t.Fatalf("propose printed %q: %v", printed, err)
		}
		for i, command := range commands {
			if want := indexes[i] + " " + command; !lines.Scan() || lines.Text() != want {
				t.Fatalf("follow printed %q, and not %q", lines.Text(), want)
			}
		}
	}
	proposeAndFollow(`"hello"`, `{"n":1}`)
	node.Kill()
	node.Start()
	proposeAndFollow(`["after",2]`)
}
