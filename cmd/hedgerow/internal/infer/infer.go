// Package infer proposes a schema for the records of a file.
package infer

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
)

// Fields past these limits are not looked at.
const maxFields, maxFieldBytes = 1024, 256

// A ChoiceError says that a Choice cannot be met.
type ChoiceError struct{ error }

func choiceErrorf(format string, args ...any) error { return ChoiceError{fmt.Errorf(format, args...)} }

// A Choice is what the user has decided. Each string is a field or an attribute's name, or several with commas between.
type Choice struct {
	// Only, if set, limits the attributes to these and those of Access. The first are the first to be routed.
	Only []string
	// Access, if set, routes exactly these.
	Access []string
}

// A Survey gathers what records hold. Its memory does not grow with their number.
type Survey struct {
	scan     *records.Scan
	records  int
	columns  []*column
	byField  map[string]*column
	overflow bool
	random   *rand.Rand
}

// NewSurvey returns an empty survey, to which the caller adds the records of scan.
// The same records always give the same schema.
func NewSurvey(scan *records.Scan) *Survey {
	return &Survey{scan: scan, byField: map[string]*column{}, random: rand.New(rand.NewPCG(1, 2))}
}

// Add takes in one record.
func (s *Survey) Add(fields []records.Field) {
	s.records++
	for _, f := range fields {
		c := s.byField[f.Name]
		if c == nil {
			if len(s.columns) == maxFields || len(f.Name) > maxFieldBytes || f.Name == "" {
				s.overflow = true
				continue
			}
			c = newColumn(strings.Clone(f.Name))
			s.columns, s.byField[c.field] = append(s.columns, c), c
		}
		c.add(f, s.records, s.random)
	}
}

// A Proposal is a schema of one type.
type Proposal struct {
	TOML string
	// Warnings repeat those of its comments that call for a decision.
	Warnings []string
}

// Propose returns a schema that accepts every record.
func (s *Survey) Propose(typ string, choice Choice) (Proposal, error) {
	if s.records == 0 {
		return Proposal{}, errors.New("there are no records to infer a schema from")
	}
	// An object's members stand for it.
	columns := slices.DeleteFunc(slices.Clone(s.columns), func(c *column) bool { return c.forms == 1<<records.Object })
	names := name(columns)
	only, onlyErr := choose("--only", columns, names, choice.Only)
	access, accessErr := choose("--access", columns, names, choice.Access)
	if err := cmp.Or(onlyErr, accessErr); err != nil {
		return Proposal{}, err
	}
	if len(access) > schema.MaxRouted {
		return Proposal{}, choiceErrorf("--access names %d fields, and the limit is %d", len(access), schema.MaxRouted)
	}
	if len(only) > 0 {
		columns = only
		for _, c := range access {
			if !slices.Contains(only, c) {
				columns = append(columns, c)
			}
		}
	}
	d := draft{typ: typ, records: s.records}
	// A place is kept for each field of --access that is still to come.
	kept := len(access)
	for _, c := range columns {
		imposed := slices.Contains(access, c)
		if imposed {
			kept--
		}
		kind, remark, err := c.kind()
		switch {
		case err == nil && s.underRepeated(c):
			err = errors.New("a record has the object around it twice")
		case len(d.attributes)+kept == schema.MaxAttributes:
			err = fmt.Errorf("a type has at most %d attributes; choose them with --only", schema.MaxAttributes)
		}
		switch {
		case err != nil && imposed:
			return Proposal{}, choiceErrorf("--access: %q cannot be an attribute: %w", c.field, err)
		case err != nil && len(only) > 0:
			return Proposal{}, choiceErrorf("--only: %q cannot be an attribute: %w", c.field, err)
		case err != nil:
			d.leftOut = append(d.leftOut, fmt.Sprintf("%.60q: %v.", c.field, err))
			if errors.Is(err, errMixed) {
				d.warnings = append(d.warnings, fmt.Sprintf("%.60q is left out: %v", c.field, err))
			}
		default:
			d.attributes = append(d.attributes, &attribute{column: c, name: names[c], kind: kind, use: schema.Filter, remark: remark})
		}
	}
	if i := slices.IndexFunc(columns, func(c *column) bool { return c.objects }); i >= 0 && len(d.attributes) == 0 {
		return Proposal{}, fmt.Errorf("no field can be an attribute: %s", strings.TrimSuffix(d.leftOut[i], "."))
	}
	if !s.scan.ExpectsDecimalComma() {
		d.doubtDecimalCommas(s.columns)
	}
	if err := s.settleDecimalMarks(d.attributes); err != nil {
		return Proposal{}, err
	}
	if s.overflow {
		d.leftOut = append(d.leftOut, fmt.Sprintf("Fields after the first %d, and those with no name or one over %d bytes.", maxFields, maxFieldBytes))
	}
	if len(access) == 0 {
		d.chooseUses(len(only) > 0)
	} else if err := d.imposeUses(access); err != nil {
		return Proposal{}, err
	}
	return d.proposal()
}

// settleDecimalMarks reads numbers such as 1,234 as pub will under a schema with
// these attributes, and fails where pub would refuse one.
func (s *Survey) settleDecimalMarks(attributes []*attribute) error {
	kinds := map[string]schema.Kind{}
	for _, a := range attributes {
		kinds[a.field] = a.kind
	}
	commas, err := s.scan.DecimalCommas(kinds)
	for _, a := range attributes {
		if commas[a.field] {
			a.useDecimalComma()
			a.kind = a.numberKind()
		}
	}
	return err
}

func (s *Survey) underRepeated(c *column) bool {
	return slices.ContainsFunc(s.columns, func(outer *column) bool {
		return outer.repeated && strings.HasPrefix(c.field, outer.field+".")
	})
}

// choose finds columns by field or by attribute name, in any case if need be.
func choose(flag string, columns []*column, names map[*column]string, lists []string) ([]*column, error) {
	find := func(want string) int {
		if i := slices.IndexFunc(columns, func(c *column) bool { return c.field == want }); i >= 0 {
			return i
		}
		return slices.IndexFunc(columns, func(c *column) bool {
			return strings.EqualFold(c.field, want) || strings.EqualFold(names[c], want)
		})
	}
	var chosen []*column
	for _, list := range lists {
		// A heading may have a comma in it.
		wanted := []string{list}
		if find(list) < 0 {
			wanted = strings.Split(list, ",")
		}
		for _, want := range wanted {
			i := find(strings.TrimSpace(want))
			if i < 0 {
				var known []string
				for _, c := range columns {
					known = append(known, names[c])
				}
				return nil, choiceErrorf("%s: there is no field %.80q; %s", flag, want, input.Suggest(want, known))
			}
			if !slices.Contains(chosen, columns[i]) {
				chosen = append(chosen, columns[i])
			}
		}
	}
	return chosen, nil
}
