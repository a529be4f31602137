package daemon

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"raftsidecar/ipc"
	"raftsidecar/ipc/client"
	"raftsidecar/sidecar/config"
	"raftsidecar/tests/cluster"
)

func giveSecrets(t *testing.T, n *cluster.Node, secrets ...string) {
	t.Helper()
	path := filepath.Join(n.Folder, "secret")
	n.Settings["cluster.secret_file"] = path
	cluster.Must(t, os.WriteFile(path, []byte(strings.Join(secrets, "\n")), 0o600))
}

// wantShutOut starts one more node, with a secret that the cluster must not accept.
func wantShutOut(t *testing.T, c *cluster.Cluster, secret string) {
	t.Helper()
	insiders := c.Running()
	stranger := c.Add()
	giveSecrets(t, stranger, secret)
	stranger.Start()
	for _, n := range c.Nodes {
		n.AwaitLog("the secrets differ")
	}
	status := awaitNotice(stranger, "the secrets differ")
	if status.Cluster != nil || status.LastIndex != 0 || len(status.Members) != 0 || status.Leader != nil {
		t.Errorf("the stranger has learnt something: %+v", status)
	}
	connection := stranger.Dial()
	wantCode(t, timedOut(t, func(ctx context.Context) error { _, err := connection.Propose(ctx, proposal(1)); return err }), ipc.NoLeader)
	wantCode(t, timedOut(t, func(ctx context.Context) error {
		_, err := stranger.Dial().Subscribe(ctx, client.SubscribeOptions{})
		return err
	}), ipc.NoLeader, ipc.Timeout)
	stranger.Stop()
	for _, n := range insiders {
		if members := n.Status().Members; len(members) != len(insiders) {
			t.Errorf("%s has the members %+v", n, members)
		}
	}
}

func TestANodeWithTheWrongSecretGetsNothingAndBothSidesSayWhy(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3, with(cluster.Settings{"logging.level": "trace"}))
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	const private = "a private command"
	must(c.Nodes[0].Session().Propose(c.Context(), proposal(private)))(t)
	right, wrong := strings.TrimSpace(string(must(os.ReadFile(c.SecretFile))(t))), config.NewSecret()
	wantShutOut(t, c, wrong)
	load.Verify()
	for _, n := range c.Nodes {
		for _, hidden := range []string{right, wrong, private} {
			if strings.Contains(n.Log(), hidden) {
				t.Errorf("the log of %s holds %q", n, hidden)
			}
		}
	}
}

func TestTheSecretIsRotatedWithNoElectionAndTheOldOneIsThenRefused(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 3, with(cluster.Settings{"raft.election_timeout": steady}))
	old, next := config.NewSecret(), config.NewSecret()
	for _, n := range c.Nodes {
		giveSecrets(t, n, old)
	}
	c.Start(c.Nodes...)
	term := c.Leader().Status().Term
	load := c.StartLoad(cluster.LoadOptions{}, c.Nodes...)
	for step, secrets := range [][]string{{old, next}, {next, old}, {next}} {
		for _, n := range c.Nodes {
			giveSecrets(t, n, secrets...)
			n.Signal(syscall.SIGHUP)
			cluster.Await(t, "the reload", func() bool { return strings.Count(n.Log(), "reloaded the configuration") == step+1 })
			load.Progress()
		}
	}
	wantTerm(t, term, c.Nodes...)

	joiner := c.Add()
	giveSecrets(t, joiner, next)
	c.Start(joiner)
	c.Seeds = c.Running()
	wantShutOut(t, c, old)
	load.Verify()
}
