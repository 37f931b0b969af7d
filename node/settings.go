package node

import (
	"cmp"
	"errors"
	"log/slog"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/dissemination"
	"github.com/hedgerow-p2p/hedgerow/internal/endpoint"
	"github.com/hedgerow-p2p/hedgerow/internal/p2p"
	"github.com/hedgerow-p2p/hedgerow/keyserver/client"
	"github.com/hedgerow-p2p/hedgerow/node/internal/errkind"
	"github.com/hedgerow-p2p/hedgerow/node/internal/group"
	"github.com/hedgerow-p2p/hedgerow/node/internal/idempotency"
	"github.com/hedgerow-p2p/hedgerow/node/internal/journal"
	"github.com/hedgerow-p2p/hedgerow/node/internal/store"
	"github.com/hedgerow-p2p/hedgerow/node/internal/tpm"
	"github.com/hedgerow-p2p/hedgerow/node/internal/view"
)

const (
	defaultDegree      = 4
	maxDegree          = 64
	defaultRetainBytes = 1 << 30
	// defaultRedundancy adds one piece to each full generation.
	defaultRedundancy = 0.04
)

// settings is a Config that has been checked, with its defaults filled in.
type settings struct {
	Config
	invite                      *client.Invite
	recovery                    dissemination.Recovery
	bootstrap, listen, announce []ma.Multiaddr
	// impatient is set in the node of the doctor or of an AdminLink, which tries the folder and the key server only once.
	impatient bool
	limits    limits
}

// limits differ from the defaults only in tests, which have to go past them.
type limits struct {
	group group.Limits
	views view.Limits
	keys  idempotency.Limits
}

func (c Config) check() (settings, error) {
	c.Routing, c.Degree = cmp.Or(c.Routing, Multicredential), cmp.Or(c.Degree, defaultDegree)
	c.Split, c.Log = cmp.Or(c.Split, 1), cmp.Or(c.Log, slog.Default())
	c.Redundancy = cmp.Or(c.Redundancy, defaultRedundancy)
	c.RetainBytes = cmp.Or(c.RetainBytes, defaultRetainBytes)
	s := settings{Config: c, recovery: dissemination.Recovery{Form: dissemination.Form(c.Gossip), FanIn: c.FanIn, FanOut: c.FanOut}}
	s.limits = limits{group.DefaultLimits, view.DefaultLimits, idempotency.DefaultLimits}
	if c.Dir == "" {
		return s, errkind.Invalidf("no state folder; set Config.Dir")
	}
	if err := c.Routing.Check(); err != nil {
		return s, err
	}
	if c.Split < 1 || c.Split > credentials.MaxSplit {
		return s, errkind.Invalidf("split %d is not from 1 to %d", c.Split, credentials.MaxSplit)
	}
	if c.Degree < 1 || c.Degree > maxDegree {
		return s, errkind.Invalidf("degree %d is not from 1 to %d", c.Degree, maxDegree)
	}
	if !(c.Redundancy <= 1) {
		return s, errkind.Invalidf("redundancy %g is not a share of at most 1", c.Redundancy)
	}
	if c.RetainBytes < journal.MinLimit {
		return s, errkind.Invalidf("a log of %d bytes is too small; retain at least 1 MiB", c.RetainBytes)
	}
	if err := s.recovery.Check(); err != nil {
		return s, errkind.Invalidf("%w", err)
	}
	var errs [4]error
	s.TPMPCRs, errs[3] = checkPCRs(c.TPMPCRs)
	s.bootstrap, errs[0] = p2p.ParseAddrs(c.Bootstrap)
	s.listen, errs[1] = p2p.ParseAddrs(c.Listen)
	s.announce, errs[2] = p2p.ParseAddrs(c.Announce)
	if err := errors.Join(errs[:]...); err != nil {
		return s, errkind.Invalidf("%w", err)
	}
	if err := s.checkHost(); err != nil {
		return s, err
	}
	if c.HTTP != "" {
		if err := c.reach().Check(); err != nil {
			return s, errkind.Invalidf("%w", err)
		}
	}
	if c.Partner != "" || c.Home != "" {
		var err error
		s.invite, err = c.checkPartner()
		return s, err
	}
	if c.Invite != "" {
		invite, err := client.ParseInvite(c.Invite)
		if err != nil {
			return s, err
		}
		s.invite = &invite
	}
	return s, nil
}

func (c Config) reach() endpoint.Reach {
	return endpoint.Reach{Addr: c.HTTP, TLSCert: c.TLSCert, TLSKey: c.TLSKey, BehindProxy: c.BehindProxy, AllowOrigins: c.AllowOrigins}
}

// checkHost refuses the settings that an application's host has made already.
func (s settings) checkHost() error {
	if s.Host != nil && (len(s.Listen) > 0 || len(s.Announce) > 0 || s.PortMap || s.TPM != "") {
		return errkind.Invalidf("Config.Host has its own addresses and key; leave out Listen, Announce, PortMap and TPM")
	}
	if err := p2p.CheckAnnounce(s.announce); err != nil {
		return errkind.Invalidf("%w", err)
	}
	return nil
}

// checkPartner returns the partner's token as an invite without a secret.
func (c Config) checkPartner() (*client.Invite, error) {
	switch {
	case c.Partner == "":
		return nil, errkind.Invalidf("a home folder is for joining a partner network; give that network's partner token too")
	case c.Invite != "":
		return nil, errkind.Invalidf("give an invite or a partner token, not both")
	case c.Home == "" && !store.Exists(c.Dir):
		return nil, errNoHome(c.Dir)
	}
	partner, err := client.ParsePartnerToken(c.Partner)
	return &partner, err
}

// checkPCRs returns the list in its usual spelling.
func checkPCRs(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	pcrs, err := tpm.ParseSelection(text)
	if err != nil {
		return "", errkind.Invalidf("%w", err)
	}
	return pcrs.String(), nil
}

func (c Config) sealing() store.Sealing { return store.Sealing{TPM: c.TPM, PCRs: c.TPMPCRs} }
