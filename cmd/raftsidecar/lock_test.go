package main

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"raftsidecar/ipc/client"
)

// hold starts a command that ignores SIGTERM, with a child that does too and that, on Linux, has
// left the process group and lost its parent. It gives their pids.
func hold(s *site, ttl string) (*program, []int) {
	script := `trap '' TERM; sleep 600 & echo "child $!"; echo "main $$"; wait`
	if runtime.GOOS == "linux" {
		script = `trap '' TERM; (setsid sleep 600 & echo "child $!"); echo "main $$"; exec sleep 600`
	}
	holder := s.start("lock", "job", "--ttl", ttl, "--", "sh", "-c", script)
	pids := holder.says(`child (\d+)\nmain (\d+)`)
	return holder, []int{number(s.t, pids[0]), number(s.t, pids[1])}
}

func TestTheCommandIsDeadBeforeTheNextHolderGetsTheLock(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(holder, daemon *program) (code int){
		"lock is killed": func(holder, _ *program) int { holder.signal(syscall.SIGKILL); return -1 },
		"its whole group is killed": func(holder, _ *program) int {
			_ = syscall.Kill(-holder.Process.Pid, syscall.SIGKILL)
			return -1
		},
		"lock is paused": func(holder, _ *program) int { holder.signal(syscall.SIGSTOP); return exitLockLost },
		"the daemon hangs": func(holder, daemon *program) int {
			daemon.signal(syscall.SIGSTOP)
			holder.wait()
			daemon.signal(syscall.SIGCONT)
			return exitLockLost
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			daemon := s.daemon()
			holder, pids := hold(s, "5s")
			next, err := client.Dial(t.Context(), s.socket, client.Options{})
			check(t, err)
			defer next.Close()

			code := fault(holder, daemon)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			_, err = next.Lock(ctx, "job", client.LockOptions{Owner: "next", TTL: patience, Wait: true})
			check(t, err)
			if slices.ContainsFunc(pids, alive) {
				t.Error("two holders at once")
			}
			_ = holder.Process.Signal(syscall.SIGCONT)
			holder.exits(code)
		})
	}
}

func TestALockOutlivesADaemonRestartAndPassesSignalsOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	daemon := s.daemon()
	holder := s.start("lock", "job", "--ttl", "10m", "--", "sh", "-c",
		`trap 'exit 42' USR1; echo "token $RAFTSIDECAR_LOCK_TOKEN"; sleep 600 & wait`)
	token := holder.says(`token (\d+)`)[0]
	quitter := s.start("lock", "job", "--", "echo", "ran")
	waiter := s.start("lock", "job", "--", "sh", "-c", "echo $RAFTSIDECAR_LOCK_TOKEN")
	eventually(t, "three clients and ourselves", func() bool { return statusOf(s.socket).Connections == 4 })
	daemon.signal(syscall.SIGKILL).wait()
	s.daemon()

	s.start("lock", "job", "--no-wait", "--", "true").exits(exitLockHeld)
	s.start("lock", "job", "--timeout", "300ms", "--", "true").exits(exitLockHeld)
	s.run(nil, "propose", "--fence", "job:"+token, "1")
	quitter.signal(syscall.SIGTERM).exits(exitBySignal + int(syscall.SIGTERM))
	holder.signal(syscall.SIGUSR1).exits(42)
	waiter.exits(0)
	if number(t, waiter.stdout.String()) <= number(t, token) || quitter.stdout.String() != "" {
		t.Fatal("the token did not grow, or the wrong waiter ran")
	}
	stale := s.start("propose", "--fence", "job:"+token, "2")
	stale.exits(1)
	stale.says(`\(fenced\)\nThe command was not committed`)
}

func TestALockThatIsTakenAwayKillsTheCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.daemon()
	holder := s.start("lock", "job", "--ttl", "5s", "--", "sh", "-c", `echo "token $RAFTSIDECAR_LOCK_TOKEN"; sleep 600`)
	token := number(t, holder.says(`token (\d+)`)[0])
	other, err := client.Dial(t.Context(), s.socket, client.Options{})
	check(t, err)
	defer other.Close()
	check(t, other.Unlock(t.Context(), "job", uint64(token)))
	holder.exits(exitLockLost)
	holder.says("was lost")
}

func TestOnceRunsOnceForEachLockAndKey(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.daemon()
	var all []*program
	for range 3 {
		for _, job := range []string{"a monday", "a tuesday", "b monday"} {
			name, key, _ := strings.Cut(job, " ")
			all = append(all, s.start("lock", name, "--once", key, "--", "echo", job))
		}
	}
	var ran []string
	for _, each := range all {
		each.exits(0)
		ran = slices.AppendSeq(ran, strings.Lines(each.stdout.String()))
	}
	if slices.Sort(ran); strings.Join(ran, "") != "a monday\na tuesday\nb monday\n" {
		t.Fatal(ran)
	}
}

func TestOnceDoesNotWaitForAJobThatHasStarted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.daemon()
	s.start("lock", "a", "--once", "k", "--", "sh", "-c", "echo started; sleep 600").says("started")
	if output := s.run(nil, "lock", "a", "--once", "k", "--", "echo", "again"); output != "" {
		t.Fatal(output)
	}
}

func TestOnceGivesTheKeyBackIfTheCommandNeverStarted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.daemon()
	s.start("lock", "a", "--", "sh", "-c", "echo started; sleep 600").says("started")
	for range 2 { // had the first kept the key, the second would exit with 0
		s.start("lock", "a", "--once", "k", "--no-wait", "--", "true").exits(exitLockHeld)
	}
}
