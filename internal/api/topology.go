package api

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

// Topology is the part of the trees that a process knows.
type Topology struct {
	Trees []Tree `json:"trees"`
}

// A Tree holds the seats of one type and dimension.
type Tree struct {
	Type      string `json:"type"`
	Attribute string `json:"attribute"`
	Seats     []Seat `json:"seats"`
}

// A Seat is one subscriber's place in a tree.
type Seat struct {
	ID   string `json:"id"`
	Peer string `json:"peer"`
	Name string `json:"name,omitempty"`
	// Credential is empty where the process may not know it.
	Credential string `json:"credential,omitempty"`
	// Parent is a seat's ID, or nil for a root.
	Parent *string `json:"parent"`
	// Local marks the process's own seats.
	Local bool `json:"local,omitempty"`
}

// Merge joins what several nodes say about their own seats.
func Merge(views ...Topology) Topology {
	trees := []Tree{}
	for _, view := range views {
		for _, tree := range view.Trees {
			for _, seat := range tree.Seats {
				if !seat.Local {
					continue
				}
				i, found := slices.BinarySearchFunc(trees, tree, compareTrees)
				if !found {
					trees = slices.Insert(trees, i, Tree{Type: tree.Type, Attribute: tree.Attribute})
				}
				trees[i].Seats = append(trees[i].Seats, seat)
			}
		}
	}
	return Topology{Trees: trees}
}

func compareTrees(a, b Tree) int {
	return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Attribute, b.Attribute))
}

// walk visits each seat once, parents first. A seat whose parent is not listed
// has depth 1, like a root. Views taken at different moments can form a cycle,
// which is cut where it is first met.
func (t Tree) walk(visit func(seat Seat, depth int)) {
	children := map[string][]Seat{}
	pending := map[string]bool{}
	for _, seat := range t.Seats {
		pending[seat.ID] = true
		if seat.Parent != nil {
			children[*seat.Parent] = append(children[*seat.Parent], seat)
		}
	}
	var tops []Seat
	for _, seat := range t.Seats {
		if seat.Parent == nil || !pending[*seat.Parent] {
			tops = append(tops, seat)
		}
	}
	var descend func(seats []Seat, depth int)
	descend = func(seats []Seat, depth int) {
		for _, seat := range seats {
			if pending[seat.ID] {
				delete(pending, seat.ID)
				visit(seat, depth)
				descend(children[seat.ID], depth+1)
			}
		}
	}
	descend(tops, 1)
	descend(t.Seats, 1)
}

// MaxDepth returns the number of seats on the longest path from a root.
func (t Topology) MaxDepth() int {
	deepest := 0
	for _, tree := range t.Trees {
		tree.walk(func(_ Seat, depth int) { deepest = max(deepest, depth) })
	}
	return deepest
}

func (t Tree) title() string {
	if t.Attribute == "" {
		return Printable(t.Type)
	}
	return Printable(t.Type + " by " + t.Attribute)
}

func (s Seat) holder() string { return Printable(cmp.Or(s.Name, s.Peer)) }

// WriteText draws the trees by indentation.
func (t Topology) WriteText(w io.Writer) error {
	var b strings.Builder
	if len(t.Trees) == 0 {
		b.WriteString("no seats: nothing is subscribed here\n")
	}
	for _, tree := range t.Trees {
		b.WriteString(tree.title() + "\n")
		tree.walk(func(seat Seat, depth int) {
			b.WriteString(strings.Repeat("  ", depth) + seat.holder())
			if seat.Credential != "" {
				b.WriteString(": " + Printable(seat.Credential))
			}
			b.WriteByte('\n')
		})
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// dotEscaper keeps text from ending a DOT string or being read as an escape or
// an entity.
var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`, "\n", `\n`)

// WriteDOT draws the trees for Graphviz, with edges from parent to child.
func (t Topology) WriteDOT(w io.Writer) error {
	var b strings.Builder
	b.WriteString("digraph hedgerow {\n  node [shape=box];\n")
	for i, tree := range t.Trees {
		node := func(id string) string { return fmt.Sprintf(`"%d/%s"`, i, dotEscaper.Replace(Printable(id))) }
		fmt.Fprintf(&b, "  subgraph cluster_%d {\n    label=\"%s\";\n", i, dotEscaper.Replace(tree.title()))
		for _, seat := range tree.Seats {
			label := strings.TrimSuffix(seat.holder()+"\n"+Printable(seat.Credential), "\n")
			fmt.Fprintf(&b, "    %s [label=\"%s\"];\n", node(seat.ID), dotEscaper.Replace(label))
			if seat.Parent != nil {
				fmt.Fprintf(&b, "    %s -> %s;\n", node(*seat.Parent), node(seat.ID))
			}
		}
		b.WriteString("  }\n")
	}
	b.WriteString("}\n")
	_, err := io.WriteString(w, b.String())
	return err
}

// ServeHTTP answers in the format that the query names: json, dot or text.
func (t Topology) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch format := r.URL.Query().Get("format"); format {
	case "", "json":
		endpoint.WriteJSON(w, http.StatusOK, Topology{Trees: orEmpty(t.Trees)})
	case "dot":
		w.Header().Set("Content-Type", "text/vnd.graphviz; charset=utf-8")
		_ = t.WriteDOT(w)
	case "text":
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_ = t.WriteText(w)
	default:
		endpoint.WriteError(w, http.StatusBadRequest, fmt.Errorf("format %.40q is not json, dot or text", format))
	}
}
