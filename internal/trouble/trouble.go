// Package trouble says what is wrong with a process, and what to do about it. The status command and the topology
// share it, so that they warn of the same things in the same words.
package trouble

import (
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/node/report"
)

// maxListed bounds the troubles in a topology, which a page asks for every second.
const maxListed = 100

// A list gathers troubles, the gravest first.
type list []report.Trouble

// addIf adds a trouble if wrong is set.
func (l *list) addIf(wrong bool, cure, format string, args ...any) {
	if wrong {
		*l = append(*l, report.Trouble{What: fmt.Sprintf(format, args...), Cure: cure})
	}
}

// Shorten returns the first hundred troubles, and one more that counts the rest.
func Shorten(troubles []report.Trouble) []report.Trouble {
	if len(troubles) <= maxListed {
		return troubles
	}
	return append(troubles[:maxListed:maxListed], report.Trouble{
		What: fmt.Sprintf("and %d more", len(troubles)-maxListed), Cure: `"hedgerow status" lists all of a node's troubles`,
	})
}
