package main

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"raftsidecar/sidecar/config"
)

func TestRunWithNoSettingsServesEvenFromALongFolder(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.folder = s.path(strings.Repeat("long ", 40))
	check(t, os.Mkdir(s.folder, 0o700))
	daemon := s.start("run")
	s.socket = daemon.says(`(?m)^export RAFTSIDECAR_SOCKET=(\S+)\n`)[0]
	t.Cleanup(func() { _ = os.Remove(s.socket + ".lock") })
	s.run(nil, "propose", "1")
	daemon.signal(syscall.SIGTERM).exits(0)
	if output := s.run(nil, "verify"); !strings.HasPrefix(output, s.path("raftsidecar-data")+" is intact") {
		t.Fatal(output)
	}
}

func TestRunTakesSystemdsSocketAndReportsToIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.socket = config.SocketIn(s.path("a"))
	notifyPath := config.SocketIn(s.path("n"))
	check(t, os.Mkdir(s.path("a"), 0o700))
	check(t, os.Mkdir(s.path("n"), 0o700))
	notices, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: notifyPath})
	check(t, err)
	defer func() { _, _ = notices.Close(), os.Remove(notifyPath) }()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.socket})
	check(t, err)
	defer func() { _ = listener.Close() }()
	passed, err := listener.File()
	check(t, err)
	defer func() { _ = passed.Close() }()

	daemon := s.prepare()
	daemon.Path, daemon.Args = "/bin/sh", []string{"sh", "-c", "LISTEN_PID=$$ LISTEN_FDS=1 exec raftsidecar run"}
	daemon.Env, daemon.ExtraFiles = append(daemon.Env, "NOTIFY_SOCKET="+notifyPath), []*os.File{passed}
	go func() { _, _ = io.Copy(&daemon.stdout, notices) }()
	daemon.start().says("READY=1")
	s.run(nil, "propose", "1")
	daemon.says("WATCHDOG=1\nSTATUS=leader in term")
	daemon.signal(syscall.SIGTERM).exits(0)
	daemon.says("STOPPING=1")
	if _, err := os.Stat(s.socket); err != nil {
		t.Fatal("systemd's socket was removed")
	}
}

func TestReloadTakesWhatItCanAndSurvivesABadFile(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.socket = config.SocketIn(s.folder)
	port, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, port.Close())
	base := fmt.Sprintf("[node]\ndata_dir = 'data'\n[ipc]\nsocket = %q\n[cluster]\nsecret_file = 'secret'\nlisten = %q\n", s.socket, port.Addr())
	first, second := config.NewSecret(), config.NewSecret()
	s.write("secret", first)
	s.write("c.toml", base)
	daemon := s.start("run", "--config", "c.toml")
	eventually(t, "a daemon", func() bool { return statusOf(s.socket).ID != "" })
	s.run(nil, "init")

	s.write("c.toml", base+"sedes = []")
	daemon.signal(syscall.SIGHUP).says(`c.toml:8: cluster.sedes: no such setting.*old settings stay`)
	s.run(nil, "propose", "1")

	s.write("secret", second+"\n"+first)
	s.write("c.toml", base+fmt.Sprintf("seeds = [%q]\nmax_voters = 3\n[logging]\nlevel = 'debug'", port.Addr()))
	daemon.signal(syscall.SIGHUP).says(`"changed":\["cluster.seeds","logging.level","secrets"\]`)
	daemon.says(`"keys":\["cluster.max_voters"\].*need a restart`)
	s.run(nil, "propose", "2")
	if log := daemon.stderr.String(); strings.Contains(log, first) || strings.Contains(log, second) {
		t.Fatal("a secret is in the log")
	}
}

func TestDamageStopsTheDaemonUntilReset(t *testing.T) {
	t.Parallel()
	s := newSite(t, "RAFTSIDECAR_LOG_SEGMENT_SIZE=64KiB")
	daemon := s.daemon()
	s.run(nil, "propose", `"precious"`)
	s.run(nil, "backup", "backup")
	daemon.signal(syscall.SIGTERM).exits(0)
	files, _ := filepath.Glob(s.path("raftsidecar-data/*"))
	for _, file := range append(files, s.path("backup")) {
		if data, _ := os.ReadFile(file); strings.Contains(string(data), "precious") {
			check(t, os.WriteFile(file, []byte(strings.ReplaceAll(string(data), "precious", "precioux")), 0o600))
		}
	}
	for _, args := range [][]string{{"verify", "backup"}, {"restore", "backup", "--yes"}, {"run"}, {"verify"}, {"recover", "--yes"}} {
		s.start(args...).exits(exitDamaged)
	}
	s.run(nil, "reset", "--yes")
	s.daemon()
	if log := s.run(nil, "log"); log != "" {
		t.Fatal(log)
	}
}

func TestRootLeavesNoFileOfItsOwnInAnotherUsersData(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	t.Parallel()
	const nobody = 65534
	s := newSite(t)
	daemon := s.daemon()
	s.run(nil, "propose", "1")
	s.run(nil, "backup", "backup")
	daemon.signal(syscall.SIGTERM).exits(0)
	data, err := os.MkdirTemp("/tmp", "data")
	check(t, err)
	defer func() { _ = os.RemoveAll(data) }()
	check(t, os.Chown(data, nobody, nobody))
	s.environ = []string{"RAFTSIDECAR_NODE_DATA_DIR=" + data + "/new"}
	for _, args := range [][]string{{"restore", "backup"}, {"recover"}, {"restore", "backup"}, {"reset"}} {
		s.run(nil, append(args, "--yes")...)
	}
	check(t, filepath.Walk(data, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Sys().(*syscall.Stat_t).Uid != nobody {
			t.Error(path, "is root's")
		}
		return err
	}))
}
