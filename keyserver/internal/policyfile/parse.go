package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/BurntSushi/toml"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/requirement"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// Parse reads a policy. Its errors wrap fault.ErrInvalid, and name the line.
func Parse(source string) (*File, error) {
	if len(source) > MaxBytes {
		return nil, fault.Invalidf("it is over %d MiB; is it the right file?", MaxBytes>>20)
	}
	if err := input.CheckTOML(source); err != nil {
		return nil, fault.Invalid(err)
	}
	var top map[string]any
	// The library that finds lines and writes the file would take quadratic time to decode this many tables.
	if _, err := toml.Decode(source, &top); err != nil {
		if bad, ok := errors.AsType[toml.ParseError](err); ok {
			return nil, fault.Invalidf("line %d: %s", bad.Position.Line, bad.Message)
		}
		return nil, fault.Invalid(err)
	}
	// A command that failed leaves an empty file behind its redirection, and pruning by that would revoke everybody.
	if len(top) == 0 {
		return nil, fault.Invalidf("it is empty; start from what `hedgerow keyserver export` prints")
	}
	file, r := &File{source: source}, new(reader)
	r.readFile(value{content: top}, file)
	if r.err != nil {
		return nil, fault.Invalid(file.At(r.place, r.err))
	}
	return file, nil
}

func (r *reader) readFile(v value, file *File) {
	// The version comes first, since a later one may have keys that this does not know.
	if version := v.at("version"); version.content != nil && fmt.Sprint(version.content) != strconv.Itoa(Version) {
		r.fail(version, "this hedgerow reads version %d of the policy file; use the hedgerow that wrote it", Version)
	}
	r.checkKeys(v, "version", "members", "rules")
	members := v.at("members")
	for _, name := range r.keys(members) {
		file.Members = append(file.Members, r.readMember(name, members.at(name)))
	}
	rules := v.at("rules")
	if _, single := rules.content.(map[string]any); single {
		r.fail(rules, "begin each rule with [[rules]], in double brackets")
	}
	for _, rule := range rules.elements() {
		file.Rules = append(file.Rules, r.readRule(rule)...)
	}
}

func (r *reader) readMember(name string, v value) Member {
	r.check(v, policy.CheckName(name))
	r.checkKeys(v, "attrs", "subscribe", "publish", "since", "until", "relay", "observer", "admin", "scope")
	m := Member{
		Place: v.place, Name: name, Attributes: r.readAttributes(v.at("attrs")), Grants: r.readGrants(v),
		Relay: r.boolean(v.at("relay")), Observer: r.boolean(v.at("observer")), Admin: r.boolean(v.at("admin")),
	}
	if scope := v.at("scope"); scope.content != nil {
		parsed, err := policy.ParseScope(r.text(scope))
		if r.check(scope, err) {
			m.Scope = parsed.String()
		}
		if !m.Admin {
			r.fail(scope, "only an administrator has a scope; add admin = true, or leave the scope out")
		}
	}
	return m
}

func (r *reader) readAttributes(v value) credentials.Attributes {
	attributes := credentials.Attributes{}
	for _, name := range r.keys(v) {
		for _, element := range v.at(name).elements() {
			switch element.content.(type) {
			case string, int64, bool:
			default:
				r.fail(element, "put the value of %.80q in quotes, so that it stays as it is written", name)
			}
			text := fmt.Sprint(element.content)
			r.check(element, requirement.CheckAttributes(credentials.Attributes{name: {text}}))
			attributes[name] = append(attributes[name], text)
		}
	}
	return attributes
}

func (r *reader) readRule(v value) []Grant {
	r.checkKeys(v, "if", "subscribe", "publish", "partners", "since", "until")
	if v.at("if").content == nil {
		r.fail(v, `this rule has no condition; add one such as if = 'role = "nurse"'`)
	}
	condition, err := policy.ParseCondition(r.text(v.at("if")))
	if !r.check(v.at("if"), err) {
		return nil
	}
	var partners []string
	for _, name := range v.at("partners").elements() {
		partners = append(partners, r.text(name))
	}
	slices.Sort(partners)
	partners = slices.Compact(partners)
	grants := r.readGrants(v)
	if len(grants) == 0 {
		r.fail(v, "this rule grants nothing; add subscribe or publish")
	}
	for i := range grants {
		grants[i].If, grants[i].Partners, grants[i].Rule = condition.String(), partners, v.place
	}
	return grants
}

// readGrants reads those of a member or a rule, whose since and until stand for any that a grant lacks.
func (r *reader) readGrants(holder value) (grants []Grant) {
	since, until := r.date(holder.at("since")), r.date(holder.at("until"))
	for _, v := range holder.at("publish").elements() {
		grants = append(grants, r.readGrant(v, Grant{Action: policy.Publish, Until: until}))
	}
	publishing := len(grants)
	for _, v := range holder.at("subscribe").elements() {
		grants = append(grants, r.readGrant(v, Grant{Action: policy.Subscribe, Since: since, Until: until}))
	}
	if !since.IsZero() && len(grants) == publishing {
		r.fail(holder.at("since"), "since opens the past to grants to subscribe, and there are none")
	}
	if !until.IsZero() && len(grants) == 0 {
		r.fail(holder.at("until"), "until ends grants, and there are none; it does not end a membership")
	}
	return grants
}

func (r *reader) readGrant(v value, g Grant) Grant {
	g.Place = v.place
	if _, table := v.content.(map[string]any); !table {
		g.Text = r.text(v)
		return g
	}
	r.checkKeys(v, "grant", "since", "until")
	if g.Action == policy.Publish && v.at("since").content != nil {
		r.fail(v.at("since"), "only a grant to subscribe can open the past; leave since out")
	}
	if v.at("grant").content == nil {
		r.fail(v, `this table names no grant; add one such as grant = "quakes"`)
	}
	g.Text, g.Since, g.Until = r.text(v.at("grant")), cmp.Or(r.date(v.at("since")), g.Since), cmp.Or(r.date(v.at("until")), g.Until)
	return g
}
