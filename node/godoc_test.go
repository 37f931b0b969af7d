package node_test

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/hedgerow-p2p/hedgerow/"

// go doc shows a type's fields only if the type is exported, and declared where it is shown.
// So the API of these two packages may name no unexported type, and none from the module's
// other packages, which are internal or make no promise to stay as they are.
func TestEveryTypeInTheAPIShowsItsFieldsInGoDoc(t *testing.T) {
	files := token.NewFileSet()
	for _, dir := range []string{".", "report"} {
		names, err := filepath.Glob(filepath.Join(dir, "*.go"))
		if err != nil || len(names) == 0 {
			t.Fatalf("no source in %s: %v", dir, err)
		}
		for _, name := range names {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(files, name, nil, parser.SkipObjectResolution)
			check(t, err)
			hidden := hiddenImports(file)
			for owner, typ := range publicTypes(file) {
				if part := hiddenPart(typ, hidden); part != nil && owner != "Config.Env" {
					t.Errorf("%s: go doc does not show this type of %s", files.Position(part.Pos()), owner)
				}
			}
		}
	}
}

// hiddenImports returns the names by which a file knows the module's packages, except report.
func hiddenImports(file *ast.File) map[string]bool {
	hidden := map[string]bool{}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		hidden[name] = strings.HasPrefix(imported, module) && imported != module+"node/report"
	}
	return hidden
}

// publicTypes returns the type of each exported function, method, type and field, by name.
func publicTypes(file *ast.File) map[string]ast.Expr {
	found := map[string]ast.Expr{}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.FuncDecl:
			name := n.Name.Name
			if n.Recv != nil {
				name = strings.TrimPrefix(types.ExprString(n.Recv.List[0].Type), "*") + "." + name
			}
			if token.IsExported(name) && n.Name.IsExported() {
				found[name] = n.Type
			}
			return false
		case *ast.TypeSpec:
			if n.Name.IsExported() {
				addType(found, n.Name.Name, n.Type)
			}
		}
		return true
	})
	return found
}

func addType(found map[string]ast.Expr, name string, typ ast.Expr) {
	switch typ := typ.(type) {
	case *ast.StructType:
		for _, field := range typ.Fields.List {
			if len(field.Names) == 0 {
				found[name+"."+types.ExprString(field.Type)] = field.Type
			}
			for _, id := range field.Names {
				if id.IsExported() {
					found[name+"."+id.Name] = field.Type
				}
			}
		}
	case *ast.FuncType:
		// What an option sets is hidden on purpose.
		if !strings.HasSuffix(name, "Option") {
			found[name] = typ
		}
	default:
		found[name] = typ
	}
}

// hiddenPart returns a part of a type that is unexported or from a hidden package, or nil.
func hiddenPart(typ ast.Expr, hidden map[string]bool) (part ast.Node) {
	ast.Inspect(typ, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.Field:
			part = cmp.Or(part, hiddenPart(n.Type, hidden))
			return false // Its names are no types.
		case *ast.SelectorExpr:
			if hidden[types.ExprString(n.X)] {
				part = n
			}
			return false
		case *ast.Ident:
			if !n.IsExported() && types.Universe.Lookup(n.Name) == nil {
				part = n
			}
		}
		return true
	})
	return part
}
