package input

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxCompared bounds the work that a long, hostile name can cause.
const maxCompared = 128

// Suggest returns the end of an error message about an unknown name: the nearest
// of the known ones or, if none is near, all of them.
func Suggest(name string, known []string) string {
	if len(known) == 0 {
		return "there are none"
	}
	name = strings.ToLower(name[:min(len(name), maxCompared)])
	nearest, least := "", max(2, len(name)/3)+1
	for _, candidate := range known {
		distance := levenshtein.ComputeDistance(name, strings.ToLower(candidate))
		// Any two short names are near, even with no letter in common.
		if distance < least && distance < max(len(name), len(candidate)) {
			nearest, least = candidate, distance
		}
	}
	if nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "choose from " + strings.Join(known, ", ")
}
