package credentials

import (
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

// Narrow returns what some grants leave of a filter, or nothing if they cover it. It gives ErrDenied if they leave no
// event. The filter and the grants must have been read under the same version of one type.
func Narrow(f *filter.Expr, grants []Grant) (narrowedTo string, err error) {
	wanted, err := satisfiable(f)
	if err != nil {
		return "", fmt.Errorf("filter: %w", err)
	}
	granted, err := grantedBoxes(grants)
	if err != nil {
		return "", err
	}
	if every(wanted, func(want box) bool { return want.withinUnion(granted) }) {
		return "", nil
	}
	allowed, err := intersections(wanted, granted)
	switch {
	case err != nil:
		return "", fmt.Errorf("filter: %w: with the grants, %w", ErrTooLarge, err)
	case len(allowed) == 0:
		return "", ErrDenied
	}
	return narrowed(f, grants, allowed), nil
}
