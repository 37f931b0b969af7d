package input

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var errDurationSyntax = errors.New("write a number and its unit, such as 30s, 90m, 48h or 7d")

// ParseDuration is time.ParseDuration, and also takes a whole number of days, as in "7d".
func ParseDuration(text string) (time.Duration, error) {
	if count, ok := strings.CutSuffix(text, "d"); ok {
		days, err := strconv.ParseUint(count, 10, 32)
		if err != nil || days > uint64(math.MaxInt64/day) {
			return 0, errDurationSyntax
		}
		return time.Duration(days) * day, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, errDurationSyntax
	}
	return d, nil
}
