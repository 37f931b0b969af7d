package keyserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/admission"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/store"
)

// A reach says which administrators may send a command.
type reach int

const (
	// wholeNetwork is for those without a scope.
	wholeNetwork reach = iota
	// withinScope is for all. The command keeps to the sender's scope, or tells nothing of any member.
	withinScope
)

// These are all the commands that an administrator can send. Any other method of Admin needs the key server's folder.
var (
	inviteCommand       = query("invite", withinScope, (*session).invite)
	attrCommand         = change("attr", withinScope, (*session).setAttributes)
	revokeCommand       = change("revoke", withinScope, (*session).revoke)
	membersCommand      = query("members", withinScope, (*session).members)
	rulesCommand        = query("rules", withinScope, (*session).rules)
	heldRulesCommand    = query("held rules", withinScope, (*session).heldRules)
	exportCommand       = query("export", withinScope, (*session).export)
	applyCommand        = query("apply", withinScope, (*session).applyPolicy)
	lastRotationCommand = query("last rotation", withinScope, (*session).lastRotation)
	partnerTokenCommand = query("partner token", withinScope, (*session).partnerToken)

	grantCommand         = change("grant", wholeNetwork, (*session).grant)
	ungrantCommand       = change("ungrant", wholeNetwork, (*session).ungrant)
	grantIfCommand       = change("grant if", wholeNetwork, (*session).grantIf)
	ungrantIfCommand     = change("ungrant if", wholeNetwork, (*session).ungrantIf)
	rotateCommand        = change("rotate", wholeNetwork, (*session).rotate)
	schemaCommand        = query("schema", wholeNetwork, (*session).changeSchema)
	addPartnerCommand    = change("partner add", wholeNetwork, (*session).addPartner)
	removePartnerCommand = change("partner rm", wholeNetwork, (*session).removePartner)
	partnersCommand      = query("partner ls", wholeNetwork, (*session).partners)
	partnerRulesCommand  = query("partner rules", wholeNetwork, (*session).partnerRules)
	explainCommand       = query("explain", wholeNetwork, (*session).explain)
	explainWhoCommand    = query("explain who", wholeNetwork, (*session).explainWho)
	lockingCommand       = query("locking", wholeNetwork, (*session).locking)
	epochStartCommand    = query("epoch start", wholeNetwork, (*session).epochStart)
	auditCommand         = query("audit", wholeNetwork, (*session).audit)
	checkAuditCommand    = query("audit verify", wholeNetwork, (*session).checkAudit)

	served = []servedCommand{
		inviteCommand, attrCommand, revokeCommand, membersCommand, rulesCommand, heldRulesCommand, exportCommand,
		applyCommand, lastRotationCommand, partnerTokenCommand, grantCommand, ungrantCommand, grantIfCommand,
		ungrantIfCommand, rotateCommand, schemaCommand, addPartnerCommand, removePartnerCommand, partnersCommand,
		partnerRulesCommand, explainCommand, explainWhoCommand, lockingCommand, epochStartCommand, auditCommand,
		checkAuditCommand,
	}
)

// A command is one thing that an Admin does. The same code runs it in the folder and for an administrator, in which
// case its argument and result travel as JSON.
type command[In, Out any] struct {
	name  string
	reach reach
	run   func(*session, In) (Out, error)
}

// none is the argument or result of a command that has none.
type none struct{}

// query makes a command that has a result, and change one that has none.
func query[In, Out any](name string, r reach, run func(*session, In) (Out, error)) command[In, Out] {
	return command[In, Out]{name, r, run}
}

func change[In any](name string, r reach, run func(*session, In) error) command[In, none] {
	return query(name, r, func(s *session, in In) (none, error) { return none{}, run(s, in) })
}

// call runs the command for an Admin, wherever that has its commands run.
func (c command[In, Out]) call(a *Admin, in In) (out Out, err error) {
	if a.link == nil {
		return c.run(a.session, in)
	}
	arguments, err := json.Marshal(in)
	if err != nil {
		return out, fault.Invalid(err)
	}
	// The encoder writes this escape, and no other, in place of bytes that are not UTF-8.
	if bytes.Contains(bytes.ReplaceAll(arguments, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return out, fault.Invalidf("the command has text that is not UTF-8; check the terminal's encoding")
	}
	result, err := a.link.Call(c.name, arguments)
	if errors.Is(err, client.ErrInvalid) {
		return out, fault.Invalid(err)
	} else if err != nil {
		return out, err
	}
	if err := json.Unmarshal(result, &out); err != nil {
		return out, fmt.Errorf("the key server's answer cannot be read (%w); use the same hedgerow as it does", err)
	}
	return out, nil
}

// do is call without the result.
func (c command[In, Out]) do(a *Admin, in In) error {
	_, err := c.call(a, in)
	return err
}

// needsFolder returns a refusal if the Admin is an administrator's.
func (a *Admin) needsFolder(what string) error {
	if a.link == nil {
		return nil
	}
	return fmt.Errorf("%w: %s concerns the master key, so no administrator may; run it in the key server's own folder", ErrDenied, what)
}

// A servedCommand is a command of any types, as the primary sees it.
type servedCommand interface {
	is(name string) bool
	serve(s session, arguments []byte) (result []byte, err error)
}

func (c command[In, Out]) is(name string) bool { return c.name == name }

func (c command[In, Out]) serve(s session, arguments []byte) ([]byte, error) {
	s.reach = c.reach
	if _, err := store.Read(s.folder.DB, s.scope); err != nil {
		return nil, err
	}
	var in In
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.DisallowUnknownFields() // A field from a later release may narrow what is asked for.
	if err := decoder.Decode(&in); err != nil {
		return nil, fault.Invalidf("the key server cannot read this command (%w); use the same hedgerow as it does", err)
	}
	out, err := c.run(&s, in)
	if err != nil {
		return nil, err
	}
	return json.Marshal(out)
}

// administration runs administrators' commands in the folder of a running primary.
type administration struct {
	folder *store.Folder
	limits *admission.Limits
	clock  clock.Clock
}

// Run implements [requests.Commands].
func (a administration) Run(administrator *policy.Member, sent *wire.AdminCommand) ([]byte, error) {
	for _, c := range served {
		if c.is(sent.GetName()) {
			s := session{folder: a.folder, now: a.clock.Now, name: administrator.Name, device: administrator.Peer, limits: a.limits}
			return c.serve(s, sent.GetArguments())
		}
	}
	return nil, fault.Invalidf("the key server has no command %.64q; use the same hedgerow as it does", sent.GetName())
}
