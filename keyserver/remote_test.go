package keyserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/requests"
)

// Call makes a device a Link, which carries its own commands.
func (d *device) Call(command string, arguments []byte) ([]byte, error) {
	return d.Administer(d.t.Context(), d.host.ID(), d.signer(), &wire.AdminCommand{Name: command, Arguments: arguments})
}

func (d *device) signer() *cert.Signer {
	if d.Authority() == nil {
		d.Probe(d.t.Context())
	}
	key, err := d.host.Peerstore().PrivKey(d.host.ID()).Raw()
	check(d.t, err)
	return cert.NewSigner(d.Authority().Network(), key)
}

func (f *fixture) administrator(name, scope string) *Admin {
	f.Helper()
	return RemoteAdmin(f.member(name, Grants{Admin: true, Scope: scope}))
}

func having(pairs ...string) Grants {
	attributes := Attributes{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		attributes[name] = append(attributes[name], value)
	}
	return Grants{Attributes: attributes}
}

// A new method must be sorted into one of these lists, and so cannot reach an administrator by oversight.
func TestEveryMethodIsServedOrRefused(t *testing.T) {
	needFolder := []string{"AddReplica", "Backup", "HasRecoveryKey", "NewRecoveryKey", "Rekey", "RemoveReplica", "Replicas"}
	withinScope := []string{
		"Apply", "Export", "HeldRules", "Invite", "LastRotation", "LoopbackOnly", "Members", "PartnerToken", "Rules",
	}
	simulate(t, func(t *testing.T, f *fixture) {
		f.run(Config{})
		for scope, denied := range map[string]func(string) bool{
			"":          func(method string) bool { return slices.Contains(needFolder, method) },
			`org = "a"`: func(method string) bool { return !slices.Contains(withinScope, method) },
		} {
			admin := reflect.ValueOf(f.administrator(fmt.Sprint("admin", len(scope)), scope))
			for method, call := range admin.Methods() {
				var arguments []reflect.Value
				for in := range call.Type().Ins() {
					arguments = append(arguments, reflect.Zero(in))
				}
				invoke := call.Call
				if call.Type().IsVariadic() {
					invoke = call.CallSlice
				}
				results := invoke(arguments)
				err, _ := results[len(results)-1].Interface().(error)
				if errors.Is(err, ErrDenied) != denied(method.Name) || err != nil && !errors.Is(err, ErrDenied) && !errors.Is(err, ErrInvalid) {
					t.Errorf("with the scope %q, %s gave %v", scope, method.Name, err)
				}
			}
		}
	})
}

func TestAnAdministratorWorksAsTheOperatorDoes(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		ops := f.run(Config{}).administrator("ops", "")
		token, err := ops.Invite("alice", Grants{Subscribe: []string{"alerts"}, Since: SinceAll}, 0)
		check(t, err)
		invite, err := client.ParseInvite(token)
		check(t, err)
		alice := f.device()
		_, err = alice.Membership(t.Context(), invite.Secret)
		check(t, errors.Join(err, ops.GrantIf(`role = "x"`, subscribe("quakes: mag > 4")), ops.SetAttributes("alice", Attributes{"role": {"x"}})))
		wantError(t, ops.Grant("alise", subscribe("alerts")), ErrInvalid, `did you mean "alice"`)
		wantError(t, ops.Revoke("al\xffice"), ErrInvalid, "not UTF-8")
		local, err := f.admin.Members()
		check(t, err)
		remote, err := ops.Members()
		if got, want := must(json.Marshal(remote)), must(json.Marshal(local)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the administrator sees %s, and the operator %s; %v", got, want, err)
		}
		f.wantAudit("@local invite ops", "ops invite alice", "alice join alice", "ops attr alice", "ops rotate")

		wantError(t, RemoteAdmin(alice).Rotate(), ErrDenied, "not an administrator")
		wantError(t, RemoteAdmin(f.device()).Rotate(), ErrDenied, "not a member")
		_, err = ops.link.Call("rekey", []byte("{}"))
		wantError(t, err, client.ErrInvalid, "no command")
		_, err = ops.link.Call("rotate", []byte(`{"Only": "alice"}`))
		wantError(t, err, client.ErrInvalid, "unknown field")
		_, err = ops.link.Call("apply", make([]byte, wire.MaxAdminCommand))
		wantError(t, err, client.ErrInvalid, "over the limit")
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// logIn sends a login on a new stream, which it makes from the greeting's nonce.
func (d *device) logIn(login func(nonce []byte) *wire.Signed) (network.Stream, *wire.KeyRefusal) {
	d.t.Helper()
	stream := must(d.host.NewStream(d.t.Context(), must(p2p.Dial(d.t.Context(), d.host, d.addrs)), wire.AdminProtocol))
	d.t.Cleanup(func() { stream.Close() })
	var greeting wire.KeyGreeting
	var reply wire.AdminReply
	check(d.t, wire.Read(stream, &greeting, wire.MaxHello))
	check(d.t, errors.Join(wire.Write(stream, login(greeting.GetNonce())), wire.Read(stream, &reply, wire.MaxHello)))
	return stream, reply.GetRefusal()
}

func TestAReplayedOrRevokedAdministratorIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T, f *fixture) {
		ops, other := f.run(Config{}).member("ops", Grants{Admin: true}), f.device()
		var recorded *wire.Signed
		fresh := func(nonce []byte) *wire.Signed {
			login := &wire.AdminLogin{Member: []byte(ops.host.ID()), Courier: []byte(ops.host.ID()), Nonce: nonce}
			recorded = ops.signer().Sign(cert.AdminLoginDomain, wire.Marshal(login))
			return recorded
		}
		waiting, refusal := ops.logIn(fresh)
		if refusal != nil {
			t.Fatal(refusal)
		}
		_, again := ops.logIn(func([]byte) *wire.Signed { return recorded })
		_, relayed := other.logIn(fresh)
		for _, refusal := range []*wire.KeyRefusal{again, relayed} {
			wantRefusal(t, &wire.KeyResponse{Refusal: refusal}, wire.KeyRefusal_DENIED, "another connection")
		}

		// Logins that send nothing take turns from others, up to the limit.
		for range requests.MaxCommands - 1 {
			ops.logIn(fresh)
		}
		_, refusal = ops.logIn(fresh)
		wantRefusal(t, &wire.KeyResponse{Refusal: refusal}, wire.KeyRefusal_BUSY, "")

		// The revocation comes between the first login and its command.
		check(t, f.admin.Revoke("ops"))
		var reply wire.AdminReply
		check(t, errors.Join(wire.Write(waiting, &wire.AdminCommand{Name: "rotate", Arguments: []byte("{}")}), wire.Read(waiting, &reply, wire.MaxHello)))
		wantRefusal(t, &wire.KeyResponse{Refusal: reply.GetRefusal()}, wire.KeyRefusal_DENIED, "revoked")
		wantError(t, RemoteAdmin(ops).Rotate(), ErrDenied, "revoked")
		if f.inForce() != 1 {
			t.Errorf("the keys are in generation %d", f.inForce())
		}
		f.wantAudit("ops refuse ops")
	})
}
