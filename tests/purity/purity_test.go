// Package purity checks that the code which the simulator drives can do nothing behind its back.
package purity

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var pure = []string{
	"consensus", "consensus/disk", "consensus/quorum", "consensus/record", "discovery/plan", "internal/unpack", "ipc",
	"sidecar/effects", "sidecar/feed", "sidecar/ledger", "sidecar/members", "sidecar/node", "sidecar/proposal",
	"sidecar/snapshots", "sidecar/waits", "sidecar/wire",
}

var harmless = []string{
	"bytes", "cmp", "crypto/sha256", "encoding/binary", "errors", "fmt", "hash/crc32", "maps", "math", "math/bits", "reflect", "slices",
	"sort", "strconv", "strings", "unicode", "unicode/utf8", "github.com/vmihailenco/msgpack/v5", "github.com/vmihailenco/msgpack/v5/msgpcode",
}

// limited are packages of which only the types and constants may be used.
var limited = map[string][]string{
	"time":         {"Duration", "Microsecond", "Millisecond", "Second", "Minute", "Hour"},
	"math/rand/v2": {"Rand"},
}

func TestPurePackagesHaveNoGoroutineClockSocketFileOrGlobalRandomness(t *testing.T) {
	for _, folder := range pure {
		paths, _ := filepath.Glob(filepath.Join("../..", folder, "*.go"))
		if len(paths) == 0 {
			t.Errorf("%s has no source", folder)
		}
		for _, path := range paths {
			if !strings.HasSuffix(path, "_test.go") {
				check(t, path)
			}
		}
	}
}

func check(t *testing.T, path string) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	allowed := map[string][]string{}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		own, isOwn := strings.CutPrefix(imported, "raftsidecar/")
		if names, isLimited := limited[imported]; isLimited && spec.Name == nil {
			allowed[filepath.Base(strings.TrimSuffix(imported, "/v2"))] = names
		} else if !slices.Contains(harmless, imported) && (!isOwn || !slices.Contains(pure, own)) {
			t.Errorf("%s imports %s", path, imported)
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.GoStmt, *ast.ChanType:
			t.Errorf("%s: a goroutine or channel", files.Position(node.Pos()))
		case *ast.SelectorExpr:
			if from, named := node.X.(*ast.Ident); named && allowed[from.Name] != nil && !slices.Contains(allowed[from.Name], node.Sel.Name) {
				t.Errorf("%s: %s.%s", files.Position(node.Pos()), from.Name, node.Sel.Name)
			}
		}
		return true
	})
}
