package input

import (
	"fmt"
	"regexp"
)

var durableName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// CheckDurableName returns an error unless name may be that of a durable subscription.
func CheckDurableName(name string) error {
	if !durableName.MatchString(name) {
		return fmt.Errorf("%.80q cannot be a durable name: use up to 64 letters, digits, dots, dashes and underscores, "+
			"and start with a letter or digit", name)
	}
	return nil
}
