package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"raftsidecar/tests/cluster"
)

// spawn starts a process that ends with the suite, or with this program.
func spawn(t cluster.T, command *exec.Cmd) *os.Process {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cluster.Must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	return command.Process
}

func scratch(t cluster.T) string {
	folder := must(os.MkdirTemp("", "bench"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

func threeAddresses(t cluster.T) []string {
	return []string{cluster.FreeAddress(t, "127.0.0.1"), cluster.FreeAddress(t, "127.0.0.1"), cluster.FreeAddress(t, "127.0.0.1")}
}

// script prepares one of the programs in clients.
func script(language string, args ...string) *exec.Cmd {
	command := exec.Command(*python, append([]string{"clients/load.py"}, args...)...)
	if language == "node" {
		command = exec.Command("node", append([]string{"clients/load.mjs"}, args...)...)
	}
	command.Stderr = os.Stderr
	return command
}

// runScript runs a load, which prints one sample.
func runScript(language, system, address string, inFlight int) (measured sample, err error) {
	output, err := script(language, system, address, strconv.Itoa(inFlight), fmt.Sprint(span.Seconds())).Output()
	if err == nil {
		err = json.Unmarshal(output, &measured)
	}
	return measured, err
}

// memory gives the largest value, in MiB, of a field of /proc/PID/status: VmRSS now, VmHWM the peak.
func memory(field string, pids ...int) (largest sample, err error) {
	for _, pid := range pids {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			return largest, err
		}
		_, rest, _ := bytes.Cut(status, []byte(field+":"))
		kib, err := strconv.ParseFloat(strings.Fields(string(rest))[0], 64)
		if err != nil {
			return largest, err
		}
		largest.Value = max(largest.Value, kib/1024)
	}
	return largest, nil
}
