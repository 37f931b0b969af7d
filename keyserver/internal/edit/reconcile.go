package edit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policyfile"
)

// Reconciling says how far Reconcile goes. keyserver.ApplyOptions explains Prune and Reinvite.
type Reconciling struct {
	Prune, Reinvite bool
	// InviteHashes has the policy.HashSecret of the invite for each name that gets one. InviteLife is how long those last.
	InviteHashes map[string]string
	InviteLife   time.Duration
}

// Reconciled says what Reconcile has done. keyserver.Plan explains the fields.
type Reconciled struct {
	Invited  []string
	Unlisted []string
	Notes    []string
}

// A reconciler brings the network into line with a policy file. Its work is linear in the size of the two.
type reconciler struct {
	*Edit
	Reconciling
	Reconciled
	file *policyfile.File
	// members has every record, by name. A record is replaced, and never altered.
	members map[string]*policy.Member
	// These say where each member, and each grant by its id, stands in the file.
	memberPlaces map[string]policyfile.Place
	grantPlaces  map[uint64]policyfile.Place
}

// Reconcile gives each member in a file exactly the attributes, grants and roles that are listed, invites those that are
// new, and adds the file's rules. Its errors name the line at fault.
func (e *Edit) Reconcile(file *policyfile.File, how Reconciling) (Reconciled, error) {
	before, err := e.tx.Members()
	if err != nil {
		return Reconciled{}, err
	}
	rulesBefore, err := e.tx.Rules(e.settings)
	if err != nil {
		return Reconciled{}, err
	}
	r := &reconciler{
		Edit: e, Reconciling: how, file: file, members: map[string]*policy.Member{},
		memberPlaces: map[string]policyfile.Place{}, grantPlaces: map[uint64]policyfile.Place{},
	}
	e.blame = r.blame
	for _, m := range before {
		r.members[m.Name] = m
	}
	for _, entry := range file.Members {
		r.memberPlaces[entry.Name] = entry.Place
	}
	if err := r.prune(before); err != nil {
		return Reconciled{}, err
	}
	if err := r.reconcileRules(); err != nil {
		return Reconciled{}, err
	}
	for _, entry := range file.Members {
		if err := r.reconcileMember(entry); err != nil {
			return Reconciled{}, err
		}
	}
	if err := cmp.Or(r.checkRelays(), r.checkRules(before, rulesBefore), r.storeInvites()); err != nil {
		return Reconciled{}, err
	}
	return r.Reconciled, nil
}

// at adds the line of a place to an error that is the file's fault.
func (r *reconciler) at(place policyfile.Place, err error) error {
	if _, refused := errors.AsType[*fault.Refusal](err); refused {
		return fault.Denied(drops.NotPermitted, "%v", r.file.At(place, err))
	}
	if errors.Is(err, fault.ErrInvalid) {
		return r.file.At(place, err)
	}
	return err
}

func (r *reconciler) blame(holder string, id uint64, err error) error {
	if place, listed := r.grantPlaces[id]; listed {
		return r.at(place, err)
	}
	if place, listed := r.memberPlaces[holder]; listed {
		return r.at(place, err)
	}
	return err
}

func (r *reconciler) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// prune revokes or lists the members that the file lacks.
func (r *reconciler) prune(members []*policy.Member) error {
	for _, m := range members {
		_, listed := r.memberPlaces[m.Name]
		switch {
		case listed || !policyfile.Lists(m) || r.actor.Scope != nil && r.actor.Scope.CheckReach(m.Name, m) != nil:
		case !r.Prune:
			r.Unlisted = append(r.Unlisted, fmt.Sprintf("member %q", m.Name))
		case len(r.file.Members) == 0:
			return fault.Invalidf("the file lists no member, so --prune would revoke them all; " +
				"start from what `hedgerow keyserver export` prints, or use `hedgerow keyserver revoke`")
		case m.Name == r.actor.Name:
			return fault.Invalidf("the file lacks %q, so --prune would revoke the administrator that applies it; "+
				"add it, or use `hedgerow keyserver revoke`", m.Name)
		default:
			revoked := *m
			r.revoke(&revoked)
			if err := r.store(&revoked); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reconciler) store(m *policy.Member) error {
	r.members[m.Name] = m
	return r.putMember(m)
}

func (r *reconciler) reconcileRules() (err error) {
	if r.actor.Scope != nil {
		if len(r.file.Rules) > 0 {
			return r.at(r.file.Rules[0].Rule, r.actor.Scope.RefusePrivileges())
		}
		return nil
	}
	changes := len(r.entries)
	if r.settings.Rules, err = r.reconcileGrants(nil, r.settings.Rules, r.file.Rules); err != nil || len(r.entries) == changes {
		return err
	}
	r.grantedToAll = true
	if err := checkRulesFit(r.settings.Rules); err != nil {
		return r.at(policyfile.Place{"rules"}, err)
	}
	return nil
}

func (r *reconciler) reconcileMember(entry policyfile.Member) (err error) {
	m, invited := &policy.Member{Name: entry.Name, Grants: []policy.Grant{}}, true
	if held := r.members[entry.Name]; held != nil {
		if !r.actor.Scope.Has(held) {
			return r.at(entry.Place, r.actor.Scope.Refuse("the name %q is taken outside it", held.Name))
		}
		// The device may have been lost, and the file not yet brought up to date.
		if !held.Revoked.IsZero() {
			r.note("%q was revoked, and stays so; take it out of the file, or use `hedgerow keyserver invite --replace`", held.Name)
			return nil
		}
		expired := held.Status(r.now) == policy.Expired
		if expired && !r.Reinvite {
			r.note("the invite of %q has expired or is void; --reinvite makes a new one", held.Name)
		}
		*m, invited = *held, expired && r.Reinvite
		m.Grants, m.Lost = slices.Clone(held.Grants), slices.Clone(held.Lost)
	}

	changes := len(r.entries)
	if err := r.setRoles(m, entry, invited); err != nil {
		return err
	}
	if invited {
		if err := r.invite(m); err != nil {
			return err
		}
	}
	// Attributes come before grants, so that a grant which is lost knows whether the keys are rotated.
	if err := r.replaceAttributes(m, entry.Attributes); err != nil {
		return r.at(entry.Place.In("attrs"), err)
	}
	if m.Grants, err = r.reconcileGrants(m, m.Grants, entry.Grants); err != nil {
		return err
	}
	if len(r.entries) == changes {
		r.grantedTo = r.grantedTo[:len(r.grantedTo)-1] // replaceAttributes has listed it.
		return nil
	}
	return r.at(entry.Place, cmp.Or(checkGrantsFit(m), r.store(m)))
}

func (r *reconciler) setRoles(m *policy.Member, entry policyfile.Member, invited bool) error {
	// Other members go by a relay's or observer's statement, and a relay's node must be started as one.
	if m.Peer != "" && (m.Relay != entry.Relay || m.Observer != entry.Observer) {
		return r.at(entry.Place, fault.Invalidf("%q has joined, and only an invite can make or unmake a relay or an observer; "+
			"use `hedgerow keyserver invite --replace` first", m.Name))
	}
	// The file may mean a new member, whose name a scoped administrator has taken first. That administrator itself is
	// refused any role when the record is stored.
	if !invited && !m.Dormant(r.now) && !r.Scoped() && entry.Admin && !m.Administers(entry.Scope) {
		place := entry.Place.In("admin")
		if m.Admin && entry.Scope != "" {
			place = entry.Place.In("scope")
		}
		return r.at(place, fault.Invalidf("%q has joined or holds an invite, and only a new invite can make an administrator or "+
			"widen its scope; use `hedgerow keyserver invite NAME --replace --admin` first, with any --scope", m.Name))
	}
	before := m.Roles()
	m.Relay, m.Observer, m.Admin, m.Scope = entry.Relay, entry.Observer, entry.Admin, entry.Scope
	if roles := m.Roles(); !invited && !slices.Equal(before, roles) {
		r.audit("role", m, "now "+cmp.Or(strings.Join(roles, " and "), "an ordinary member"))
	}
	return nil
}

func (r *reconciler) invite(m *policy.Member) error {
	if m.InviteHash != "" {
		if err := r.tx.DeleteInvite(m.InviteHash); err != nil {
			return err
		}
	}
	// A plan has no secrets yet, and any value that is not the old hash stands in for one.
	r.setInvite(m, cmp.Or(r.InviteHashes[m.Name], "planned "+m.Name), r.InviteLife)
	r.Invited = append(r.Invited, m.Name)
	r.auditInvite(m)
	return nil
}

// storeInvites writes them in the order of their keys. In any other, bbolt takes quadratic time within one transaction.
func (r *reconciler) storeInvites() error {
	invited := make([]*policy.Member, len(r.Invited))
	for i, name := range r.Invited {
		invited[i] = r.members[name]
	}
	slices.SortFunc(invited, func(a, b *policy.Member) int { return strings.Compare(a.InviteHash, b.InviteHash) })
	for _, m := range invited {
		if err := r.tx.PutInvite(m); err != nil {
			return err
		}
	}
	return nil
}

func (r *reconciler) checkRelays() error {
	var relays []*policy.Member
	for _, m := range r.members {
		if m.Relay && !m.Dormant(r.now) {
			relays = append(relays, m)
		}
	}
	for _, entry := range slices.Backward(r.file.Members) {
		if entry.Relay && len(relays) > MaxRelays {
			return r.at(entry.Place.In("relay"), r.checkRoomForRelay(entry.Name, relays))
		}
	}
	return nil
}

// checkRules makes sure that what the rules now give each member is within the limits. It rotates if the changes may
// widen a running subscription.
func (r *reconciler) checkRules(before []*policy.Member, rulesBefore []policy.Rule) error {
	if len(r.entries) == 0 {
		return nil
	}
	rules, err := r.tx.Rules(r.settings)
	if err != nil {
		return err
	}
	affected := r.grantedTo
	if r.grantedToAll {
		affected = slices.SortedFunc(maps.Values(r.members), func(a, b *policy.Member) int { return strings.Compare(a.Name, b.Name) })
	}
	for _, m := range affected {
		if err := r.checkValuesFitRules(m, rules); err != nil {
			return r.blame(m.Name, 0, err)
		}
	}
	r.rotate = r.rotate || slices.ContainsFunc(before, func(was *policy.Member) bool {
		m := r.members[was.Name]
		return was.Status(r.now) == policy.Joined && (m != was || r.grantedToAll) &&
			was.WithRules(rulesBefore, r.now).WidenedBy(m.WithRules(rules, r.now).Grants)
	})
	return nil
}
