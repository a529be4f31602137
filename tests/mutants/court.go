package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// court runs tests on the source as it is, or with one edit laid over it.
type court struct {
	root, scratch string
	spent         time.Duration
}

// finding names the test that failed, if one did.
type finding struct{ test, output string }

func newCourt(ctx context.Context) (*court, error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "raftsidecar").Output()
	if err != nil {
		return nil, fmt.Errorf("cannot find the source; run this inside the repository: %w", err)
	}
	scratch, err := os.MkdirTemp("", "mutants")
	return &court{root: strings.TrimSpace(string(root)), scratch: scratch}, err
}

func (c *court) close() { _ = os.RemoveAll(c.scratch) }

// apply gives the edited file.
func (e edit) apply(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, e.file))
	if err != nil {
		return nil, err
	}
	if count := strings.Count(string(source), e.old); count != 1 {
		return nil, fmt.Errorf("%s has %q %d times, not once", e.file, e.old, count)
	}
	return []byte(strings.Replace(string(source), e.old, e.new, 1)), nil
}

// checkJudges makes sure that a failure means something: with no bug planted, every judge passes.
func (c *court) checkJudges(ctx context.Context, chosen []mutant) error {
	checked := map[judge]bool{}
	for _, m := range chosen {
		for _, j := range m.judges {
			if checked[j] {
				continue
			}
			checked[j] = true
			if found, err := c.hear(ctx, j, ""); err != nil {
				return err
			} else if found.test != "" {
				return fmt.Errorf("%s fails with no bug planted:\n%s", found.test, found.output)
			}
			fmt.Printf("passes    %s, with no bug planted\n", j.folder)
		}
	}
	return nil
}

func (c *court) try(ctx context.Context, m mutant) (found finding, err error) {
	source, err := m.edit.apply(c.root)
	if err != nil {
		return found, err
	}
	edited, overlay := filepath.Join(c.scratch, "edited.go"), filepath.Join(c.scratch, "overlay.json")
	replacements, _ := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(c.root, m.edit.file): edited}})
	for path, data := range map[string][]byte{edited: source, overlay: replacements} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			return found, err
		}
	}
	for _, j := range m.judges {
		if found, err = c.hear(ctx, j, "-overlay="+overlay); err != nil || found.test != "" {
			break
		}
	}
	return found, err
}

var (
	failedTest = regexp.MustCompile(`(?m)^\s*--- FAIL: (\S+)`)
	failedSeed = regexp.MustCompile(`seed \d+`)
)

// hear runs a judge until its first failure. Only a test that fails by name counts: a mutant that
// does not compile, or a run that hangs or is killed, is an error.
func (c *court) hear(ctx context.Context, j judge, flags string) (finding, error) {
	command := exec.CommandContext(ctx, "go", "test", "-count=1", "-failfast", "-vet=off", "-run="+j.run, "./"+j.folder)
	command.Dir = c.root
	// Through the environment the overlay also reaches the daemons that tests build. Property tests
	// must not shrink a planted bug's failure, nor save it in the source tree.
	command.Env = append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" "+flags, "RAFTSIDECAR_BIN=", "RAPID_NOFAILFILE=true", "RAPID_SHRINKTIME=1ms")
	printed, err := command.CombinedOutput()
	if state := command.ProcessState; state != nil {
		c.spent += state.UserTime() + state.SystemTime()
	}
	output := string(printed)
	failed := failedTest.FindAllStringSubmatch(output, -1)
	switch {
	case err == nil && !strings.Contains(output, "no tests to run"):
		return finding{}, nil
	case len(failed) == 0 || strings.Contains(output, "cannot build the daemon"):
		return finding{}, fmt.Errorf("the tests of %s gave no verdict:\n%.3000s", j.folder, output)
	}
	test := j.folder + " " + failed[len(failed)-1][1]
	if j == simulator {
		test += " " + failedSeed.FindString(output)
	}
	return finding{test, output}, nil
}
