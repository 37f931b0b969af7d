// Package policyfile reads and writes the TOML file that lists a network's members and rules. It checks the file's
// form, and can say on which line something stands. What the entries mean is for package edit to judge.
package policyfile

import (
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// Version is that of the format.
const Version = 1

// MaxBytes is room for over 100,000 members.
const MaxBytes = 16 << 20

// A File is a policy that has been read.
type File struct {
	// Members are sorted by name.
	Members []Member
	// Rules has each grant of each rule, in the order of the file.
	Rules []Grant

	source string
}

// A Member is the entry for one name.
type Member struct {
	Place                  Place
	Name                   string
	Attributes             credentials.Attributes
	Grants                 []Grant
	Relay, Observer, Admin bool
	Scope                  string
}

// A Grant is one that is listed for a member or, if it has a condition, in a rule.
type Grant struct {
	Place  Place
	Action policy.Action
	// Text is "TYPE" or "TYPE: FILTER", as it was typed.
	Text         string
	Since, Until time.Time
	// If is in its standard spelling. Partners are sorted and distinct.
	If       string
	Partners []string
	// Rule is the place of its rule.
	Rule Place
}

// A Place is the keys and array indexes that lead to something in a file.
type Place []string

// In returns the place of a key in the table at p.
func (p Place) In(key string) Place { return append(slices.Clip(p), key) }

// At returns an error that begins with the line of a place, and wraps err.
func (f *File) At(place Place, err error) error {
	return fmt.Errorf("line %d: %w", lineOf(f.source, place), err)
}
