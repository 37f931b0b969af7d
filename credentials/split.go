package credentials

import "slices"

// MaxSplit is the most parts that a subscriber may ask a clause to be split into.
const MaxSplit = 16

// Split returns a plan that matches the same events with at least n seats for
// each clause, by halving the widest. A clause stays with fewer if its seats are
// strings, single cells or in the grant tree, or once the plan has MaxCredentials.
func (s *Space) Split(plan Plan, n int) Plan {
	n, plan.Clauses = min(n, MaxSplit), slices.Clone(plan.Clauses)
	spare := MaxCredentials - countCredentials(plan.Clauses)
	// In rounds, so that the clauses share what is spare.
	for range n - 1 {
		for i, clause := range plan.Clauses {
			// Only ε costs two, and a plan that holds it has no other clause.
			if len(clause.Seats) < n && spare > 0 {
				plan.Clauses[i] = s.halve(clause)
				spare -= len(plan.Clauses[i].Seats) - len(clause.Seats)
			}
		}
	}
	return plan
}

// halve replaces a clause's widest seat by its halves, if it has any.
func (s *Space) halve(clause Clause) Clause {
	if len(clause.Terms) == 0 {
		return s.halveEverything(clause)
	}
	d := clause.Seats[0].Dimension
	if d == GrantTree {
		return clause
	}
	c, ok := s.dimensions[d].hierarchy.(cells)
	if !ok {
		return clause
	}
	terms := slices.Clone(clause.Terms)
	term := &terms[slices.IndexFunc(terms, func(t Term) bool { return t.Dimension == d })]
	widest, width := 0, 0
	for i, path := range term.Paths {
		if r := c.run(path); r.end-r.first > width {
			widest, width = i, r.end-r.first
		}
	}
	if width == 1 {
		return clause
	}
	path := term.Paths[widest]
	term.Paths = slices.Replace(slices.Clone(term.Paths), widest, widest+1, path+"0", path+"1")
	return Clause{Terms: terms, Seats: inDimension(d, term.Paths)}
}

// halveEverything divides ε by the required attribute with the most cells. Any
// other would lose the events that lack it.
func (s *Space) halveEverything(clause Clause) Clause {
	most, halves := 0, []string{"0", "1"}
	for d, dim := range s.dimensions {
		if c, ok := dim.hierarchy.(cells); ok && c.Required && c.Cells > most {
			most, clause = c.Cells, Clause{Terms: []Term{{d, halves}}, Seats: inDimension(d, halves)}
		}
	}
	return clause
}
