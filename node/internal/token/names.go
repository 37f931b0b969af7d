package token

import (
	"strings"

	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
)

const separator = input.TokenSeparator

// StoredName returns the name under which the node keeps a durable name that the token's holder has given. The member
// can give that of any token, as "token/name".
func (t *Token) StoredName(name string) (string, error) {
	if t != nil {
		name = input.QualifyDurableName(t.Name, name)
	}
	for _, part := range strings.SplitN(name, separator, 2) {
		if err := input.CheckDurableName(part); err != nil {
			return "", errkind.Invalidf("%w", err)
		}
	}
	return name, t.Err()
}

// OwnName undoes StoredName. It returns false for a name that the token's holder may not see.
func (t *Token) OwnName(stored string) (name string, own bool) {
	if t == nil {
		return stored, true
	}
	return strings.CutPrefix(stored, t.Name+separator)
}
