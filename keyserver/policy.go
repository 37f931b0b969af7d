package keyserver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/edit"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/invitefiles"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policyfile"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// MaxPolicyBytes bounds a policy file.
const MaxPolicyBytes = policyfile.MaxBytes

// Export returns the members with their attributes and grants, and the rules, as a policy file in TOML. It holds no
// secret. Revoked members and partners' members are left out. An administrator with a scope gets only its own members.
func (a *Admin) Export() (string, error) { return exportCommand.call(a, none{}) }

func (s *session) export(none) (source string, err error) {
	var members []*policy.Member
	var rules []policy.Grant
	err = s.read(func(v view) (err error) {
		if members, err = v.Members(); v.scope == nil {
			rules = v.settings.Rules
		}
		return err
	})
	if err != nil {
		return "", err
	}
	return policyfile.Format(members, rules, s.now())
}

// ApplyOptions say how to apply a policy file.
type ApplyOptions struct {
	// DryRun only returns the plan.
	DryRun bool
	// Prune revokes the members, and removes the rules, that the file lacks.
	Prune bool
	// Reinvite makes new invites for the file's members whose invites have expired or been voided.
	Reinvite bool
	// Invites is the folder that gets each new invite, as NAME.invite. It is needed if there are any. While one Apply
	// writes to it, another fails.
	Invites string
	// Expires is how long those can be used. Zero means DefaultInviteLife.
	Expires time.Duration
}

// A Plan is what applying a policy file does.
type Plan struct {
	// Changes is empty if the network is as the file says.
	Changes []Change
	// Rotates is set if the changes void the keys in force.
	Rotates bool
	// Invited names the members that get an invite.
	Invited []string
	// Unlisted describes the members and rules that the file lacks, and that stay for want of Prune.
	Unlisted []string
	// Notes describe what the file lists and the network does not get, such as a member that has been revoked.
	Notes []string
}

// A Change is one step of a plan, in the words of its entry in the audit log.
type Change struct{ Action, Member, Detail string }

// Apply brings the network into line with a policy file, in one transaction and with at most one rotation. Each member
// that the file lists gets exactly its attributes, grants and roles. A mistake gives an error that names its line, and
// nothing is applied.
func (a *Admin) Apply(source string, options ApplyOptions) (Plan, error) {
	if options.Expires < 0 {
		return Plan{}, fault.Invalidf("an invite cannot expire in the past (%s); give a time such as 72h", options.Expires)
	}
	request := applyRequest{Source: source, Prune: options.Prune, Reinvite: options.Reinvite, Expires: options.Expires, DryRun: true}
	planned, err := applyCommand.call(a, request)
	switch {
	case err != nil || options.DryRun || len(planned.Changes) == 0:
		return planned.Plan, err
	case len(planned.Invited) == 0:
		return a.commitPolicy(request)
	case options.Invites == "":
		return Plan{}, fault.Invalidf("nothing was applied, since there are invites to keep (%d); name a folder for them with --invites",
			len(planned.Invited))
	}
	return a.applyWithInvites(request, options.Invites)
}

// applyWithInvites holds the folder from the plan to the commit, so that it replaces no invite that another run has made
// valid. The plan which showed that a folder is needed came before the lock, so it makes another.
func (a *Admin) applyWithInvites(request applyRequest, dir string) (Plan, error) {
	folder, err := invitefiles.Open(dir)
	if err != nil {
		return Plan{}, err
	}
	defer folder.Close()
	planned, err := applyCommand.call(a, request)
	if err != nil || len(planned.Changes) == 0 {
		return planned.Plan, err
	}
	// The invites are on disk before they are valid, so that none can be lost in a crash.
	files, err := folder.Write(planned.Token, planned.Invited)
	if err != nil {
		return Plan{}, err
	}
	request.Token, request.InviteHashes = planned.Token, files.Hashes
	plan, err := a.commitPolicy(request)
	switch {
	case err == nil:
	case surelyNotApplied(err):
		files.Remove()
	default:
		err = fmt.Errorf("%w; the invites stay in %s, and applying the file again replaces any that are not valid", err, dir)
	}
	return plan, err
}

func (a *Admin) commitPolicy(request applyRequest) (Plan, error) {
	request.DryRun = false
	applied, err := applyCommand.call(a, request)
	if applied.Outdated {
		return Plan{}, errPlanOutdated
	}
	return applied.Plan, err
}

// surelyNotApplied reports whether a command was refused or never sent. Any other failure, such as that of a disk or of
// the answer, may have come after the commit.
func surelyNotApplied(err error) bool {
	if client.OutcomeUnknown(err) {
		return false
	}
	return slices.ContainsFunc([]error{errPlanOutdated, fault.ErrInvalid, client.ErrDenied, client.ErrUnreachable},
		func(kind error) bool { return errors.Is(err, kind) })
}

type applyRequest struct {
	Source                  string
	DryRun, Prune, Reinvite bool
	Expires                 time.Duration
	// Token and InviteHashes are those from which the invites of a plan have been made.
	Token        string
	InviteHashes map[string]string
}

type applyResult struct {
	Plan
	// Token is the network's partner token, which is an invite without its secret.
	Token string
	// Outdated means that nothing was applied, since the request lacks the invites that are needed now. It is not sent as
	// an error, which an administrator could not tell from a failure that leaves the outcome open.
	Outdated bool
}

var errPlanOutdated = errors.New("nothing was applied, since the network has changed while the invites were written; apply the file again")

func (s *session) applyPolicy(r applyRequest) (result applyResult, err error) {
	file, err := policyfile.Parse(r.Source)
	if err != nil {
		return result, err
	}
	run := s.apply
	if r.DryRun {
		run = s.try
	}
	err = run(func(e *edit.Edit) error {
		done, err := e.Reconcile(file, edit.Reconciling{
			Prune: r.Prune, Reinvite: r.Reinvite, InviteHashes: r.InviteHashes, InviteLife: cmp.Or(r.Expires, DefaultInviteLife),
		})
		if err != nil {
			return err
		}
		invite, err := s.wayIn(e.Tx())
		if err != nil {
			return err
		}
		result = applyResult{Token: invite.PartnerToken(), Plan: Plan{
			Changes: convertAll(e.Entries(), func(e store.AuditEntry) Change { return Change{e.Action, e.Member, e.Detail} }),
			Rotates: e.Rotates(), Invited: done.Invited, Unlisted: done.Unlisted, Notes: done.Notes,
		}}
		switch {
		case !r.DryRun && !r.madeFor(result):
			result = applyResult{Outdated: true}
			return errPlanOutdated
		case len(e.Entries()) == 0:
			return edit.ErrUnchanged
		}
		return nil
	})
	if err != nil && !errors.Is(err, errPlanOutdated) {
		return applyResult{}, err
	}
	return result, nil
}

// madeFor reports whether the request has just the invites that a result needs.
func (r applyRequest) madeFor(result applyResult) bool {
	lacks := func(name string) bool { return !policy.IsHash(r.InviteHashes[name]) }
	return len(r.InviteHashes) == len(result.Invited) && !slices.ContainsFunc(result.Invited, lacks) &&
		(len(result.Invited) == 0 || r.Token == result.Token)
}
