package input

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// CheckDurableName returns an error unless name may be that of a durable subscription.
func CheckDurableName(name string) error { return checkName(name, "a durable name") }

// CheckTokenName returns an error unless name may be that of a token.
func CheckTokenName(name string) error { return checkName(name, "the name of a token") }

func checkName(name, what string) error {
	if !plainName.MatchString(name) {
		return fmt.Errorf("%.80q cannot be %s: use up to 64 letters, digits, dots, dashes and underscores, "+
			"and start with a letter or digit", name, what)
	}
	return nil
}

// TokenSeparator stands between the name of a token and a durable name of its holder's.
const TokenSeparator = "/"

// QualifyDurableName returns a durable name of a token's holder as the member would give it, and checks neither name.
// Messages about a name have that form, so it is taken too.
func QualifyDurableName(token, name string) string {
	prefix := token + TokenSeparator
	return prefix + strings.TrimPrefix(name, prefix)
}

// GrantType returns the event type of a grant in its standard spelling, which is TYPE or TYPE: FILTER.
func GrantType(grant string) string {
	typ, _, _ := strings.Cut(grant, ":")
	return typ
}

// maxKeyBytes bounds an idempotency key.
const maxKeyBytes = 255

// CheckIdempotencyKey returns an error unless key may be one, and arrives unchanged in an HTTP header.
func CheckIdempotencyKey(key string) error {
	switch {
	case key == "":
		return errors.New("the idempotency key is empty; give one that is new for each request, and the same for its retries")
	case len(key) > maxKeyBytes:
		return fmt.Errorf("the idempotency key has %d bytes; the limit is %d, so give a hash of it", len(key), maxKeyBytes)
	case strings.ContainsFunc(key, unicode.IsControl) || strings.TrimSpace(key) != key:
		return fmt.Errorf("the idempotency key %.80q has a control character, or space around it; leave that out", key)
	}
	return nil
}
