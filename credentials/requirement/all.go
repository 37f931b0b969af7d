package requirement

import "strings"

// ParseAll reads requirements with parse, and joins them by "and". It returns nil if there are none.
func ParseAll(texts []string, parse func(string) (*Expr, error)) (e *Expr, err error) {
	var parts []string
	for _, text := range texts {
		if e, err = parse(text); err != nil {
			return nil, err
		}
		parts = append(parts, "("+e.String()+")")
	}
	if len(parts) > 1 {
		return parse(strings.Join(parts, " and "))
	}
	return e, nil
}
