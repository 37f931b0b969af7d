package report

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
)

func (t Tree) title() string {
	switch t.Attribute {
	case "":
		return display.Printable(t.Type)
	case GrantTree:
		return display.Printable(t.Type + ", grant tree")
	}
	return display.Printable(t.Type + " by " + t.Attribute)
}

func (s Seat) holder() string { return display.Printable(cmp.Or(s.Name, s.Peer, "unknown member")) }

// remarks says what the seat's place in a drawing does not.
func (s Seat) remarks(depth int) []string {
	var remarks []string
	if s.Unreachable {
		remarks = append(remarks, "unreachable")
	}
	if s.Parent == nil && !s.Detached {
		remarks = append(remarks, "root")
	} else if depth == 1 {
		remarks = append(remarks, "no parent")
	}
	if s.Relay {
		remarks = append(remarks, "relay")
	}
	if s.Received != nil {
		remarks = append(remarks, fmt.Sprintf("%d received", *s.Received))
	}
	if s.ChildrenUnknown && !s.Unreachable {
		remarks = append(remarks, "may have other children")
	}
	return remarks
}

func (p Publisher) holder() string {
	if p.Unreachable {
		return display.Printable(p.Name) + " (unreachable)"
	}
	return display.Printable(p.Name)
}

func (t Trouble) writeText(b *strings.Builder) {
	what := t.What
	if len(t.Members) > 0 {
		what = display.Few(t.Members) + ": " + what
	}
	fmt.Fprintf(b, "! %s\n  %s\n", display.Printable(what), display.Printable(t.Cure))
}

func (t Topology) publishersOf(tree Tree) []Publisher {
	return slices.DeleteFunc(slices.Clone(t.Publishers), func(p Publisher) bool { return p.Type != tree.Type })
}

// WriteText lists the troubles, and draws the trees by indentation.
func (t Topology) WriteText(w io.Writer) error {
	var b strings.Builder
	for _, trouble := range t.Troubles {
		trouble.writeText(&b)
	}
	if len(t.Troubles) > 0 {
		b.WriteByte('\n')
	}
	if len(t.Trees) == 0 {
		b.WriteString("no seats: nothing is subscribed here\n")
	}
	for _, tree := range t.Trees {
		b.WriteString(tree.title())
		separator := ", published by "
		for _, p := range t.publishersOf(tree) {
			b.WriteString(separator + p.holder())
			separator = ", "
		}
		b.WriteByte('\n')
		tree.walk(func(seat Seat, depth int) {
			b.WriteString(strings.Repeat("  ", depth) + seat.holder())
			if seat.Credential != "" {
				b.WriteString(": " + display.Printable(seat.Credential))
			}
			if remarks := seat.remarks(depth); len(remarks) > 0 {
				b.WriteString("  (" + strings.Join(remarks, ", ") + ")")
			}
			b.WriteByte('\n')
		})
	}
	if t.Partial {
		b.WriteString("partial: a limit was reached before everyone had been asked\n")
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// dotEscaper keeps text from ending a DOT string or being read as an escape or
// an entity.
var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`, "\n", `\n`)

// dotStyle returns the attributes that set a dead or partly known node apart.
func dotStyle(unreachable, childrenUnknown bool) string {
	switch {
	case unreachable:
		return ", color=red, fontcolor=red"
	case childrenUnknown:
		return ", style=dashed"
	}
	return ""
}

// WriteDOT draws the trees for Graphviz, with edges from parent to child.
func (t Topology) WriteDOT(w io.Writer) error {
	var b strings.Builder
	b.WriteString("digraph hedgerow {\n  node [shape=box];\n")
	for i, tree := range t.Trees {
		node := func(id string) string { return fmt.Sprintf(`"%d/%s"`, i, dotEscaper.Replace(display.Printable(id))) }
		fmt.Fprintf(&b, "  subgraph cluster_%d {\n    label=\"%s\";\n", i, dotEscaper.Replace(tree.title()))
		for _, seat := range tree.Seats {
			label := strings.TrimSuffix(seat.holder()+"\n"+display.Printable(seat.Credential), "\n")
			if seat.Unreachable {
				label += "\n(unreachable)"
			}
			fmt.Fprintf(&b, "    %s [label=\"%s\"%s];\n", node(seat.ID), dotEscaper.Replace(label),
				dotStyle(seat.Unreachable, seat.ChildrenUnknown))
			if seat.Parent != nil {
				fmt.Fprintf(&b, "    %s -> %s;\n", node(*seat.Parent), node(seat.ID))
			}
		}
		for _, p := range t.publishersOf(tree) {
			fmt.Fprintf(&b, "    %s [label=\"%s\", shape=ellipse%s];\n", node(p.Peer),
				dotEscaper.Replace(p.holder()), dotStyle(p.Unreachable, false))
			for _, seat := range tree.Seats {
				if seat.Parent == nil && !seat.Detached && !seat.Unreachable && !p.Unreachable {
					fmt.Fprintf(&b, "    %s -> %s;\n", node(p.Peer), node(seat.ID))
				}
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
		t.Trees, t.Publishers = orEmpty(t.Trees), orEmpty(t.Publishers)
		endpoint.WriteJSON(w, http.StatusOK, t)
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
