package main

import (
	"go/parser"
	"go/token"
	"testing"
)

func TestEveryEditStillApplies(t *testing.T) {
	for _, m := range mutants {
		source, err := m.edit.apply("../..")
		if err == nil {
			_, err = parser.ParseFile(token.NewFileSet(), m.edit.file, source, 0)
		}
		if err != nil {
			t.Errorf("%s: %v; mend its edit in mutants.go", m.bug, err)
		}
	}
}
