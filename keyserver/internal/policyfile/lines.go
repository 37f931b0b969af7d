package policyfile

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// lineOf returns the line on which a place stands or, if the file lacks it, that of the nearest table around it. The
// decoder keeps no positions, so this parses the file again, which is done only for a mistake.
func lineOf(source string, place Place) int {
	search := lineSearch{wanted: place}
	var parser unstable.Parser
	var table Place
	arrayTables := map[string]int{}
	for parser.Reset([]byte(source)); parser.NextExpression(); {
		switch expression := parser.Expression(); expression.Kind {
		case unstable.KeyValue:
			search.visitKeyValue(table, expression)
		case unstable.Table:
			table = search.visitKey(nil, expression)
		case unstable.ArrayTable:
			table = search.visitKey(nil, expression)
			name, key := strings.Join(table, "\x00"), expression.Key()
			table = table.In(strconv.Itoa(arrayTables[name]))
			arrayTables[name]++
			if key.Next() {
				search.visit(table, key.Node())
			}
		default:
		}
	}
	return 1 + strings.Count(source[:search.offset], "\n")
}

// A lineSearch keeps the offset of the first node that lies furthest along the way to a place.
type lineSearch struct {
	wanted Place
	depth  int
	offset uint32
}

func (s *lineSearch) visit(at Place, node *unstable.Node) {
	// An array has no position of its own.
	if len(at) > s.depth && len(at) <= len(s.wanted) && slices.Equal(at, s.wanted[:len(at)]) && node.Raw.Length > 0 {
		s.depth, s.offset = len(at), node.Raw.Offset
	}
}

// visitKey returns the place that a key, which may be dotted, names within a table.
func (s *lineSearch) visitKey(table Place, node *unstable.Node) Place {
	for parts := node.Key(); parts.Next(); {
		table = table.In(string(parts.Node().Data))
		s.visit(table, parts.Node())
	}
	return table
}

func (s *lineSearch) visitKeyValue(table Place, node *unstable.Node) {
	s.visitValue(s.visitKey(table, node), node.Value())
}

func (s *lineSearch) visitValue(at Place, node *unstable.Node) {
	s.visit(at, node)
	for i, children := 0, node.Children(); children.Next(); i++ {
		if node.Kind == unstable.InlineTable {
			s.visitKeyValue(at, children.Node())
		} else {
			s.visitValue(at.In(strconv.Itoa(i)), children.Node())
		}
	}
}
