package faults

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"raftsidecar/tests/cluster"
)

// The page names a test as `FOLDER NAME`, and a scenario by its file.
func TestTheGuaranteesNameRealTests(t *testing.T) {
	page, err := os.ReadFile("../../docs/guarantees.md")
	cluster.Must(t, err)
	mentions := regexp.MustCompile("`([a-z/]+) (Test\\w+)`|`(\\w+\\.txt)`").FindAllStringSubmatch(string(page), -1)
	if len(mentions) == 0 {
		t.Fatal("the page names no test")
	}
	for _, mention := range mentions {
		pattern, wanted := filepath.Join("../..", mention[1], "*_test.go"), "func "+mention[2]+"("
		if scenario := mention[3]; scenario != "" {
			pattern, wanted = filepath.Join("../../consensus/testdata", scenario), "cluster "
		}
		var source strings.Builder
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			cluster.Must(t, err)
			source.Write(text)
		}
		if !strings.Contains(source.String(), wanted) {
			t.Errorf("there is no %s", mention[0])
		}
	}
}
