package node_test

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

// The HTTP API and the doctor reach the node only through adapters.go. If that needs no
// unexported field or method, then any program can do what they do.
func TestHTTPAndTheDoctorUseOnlyThePublicAPI(t *testing.T) {
	files := token.NewFileSet()
	adapters, err := parser.ParseFile(files, "adapters.go", nil, 0)
	check(t, err)
	ast.Inspect(adapters, func(n ast.Node) bool {
		if selector, ok := n.(*ast.SelectorExpr); ok && !selector.Sel.IsExported() {
			t.Errorf("%s uses %s, which is not exported", files.Position(selector.Pos()), selector.Sel.Name)
		}
		return true
	})

	// Of the node's other parts they may import these two, which hold none of its state.
	allowed := []string{"errkind", "task"}
	for _, dir := range []string{"internal/httpapi", "internal/doctor"} {
		paths, err := filepath.Glob(dir + "/*.go")
		if err != nil || len(paths) == 0 {
			t.Fatalf("no source in %s: %v", dir, err)
		}
		for _, path := range paths {
			file, err := parser.ParseFile(files, path, nil, parser.ImportsOnly)
			check(t, err)
			for _, spec := range file.Imports {
				imported, _ := strconv.Unquote(spec.Path.Value)
				if _, part, found := strings.Cut(imported, "/node/internal/"); found && !slices.Contains(allowed, part) {
					t.Errorf("%s imports %s", path, imported)
				}
			}
		}
	}
}
