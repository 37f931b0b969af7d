package policy

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hedgerow-p2p/hedgerow/credentials"
	"github.com/hedgerow-p2p/hedgerow/credentials/cert"
	"github.com/hedgerow-p2p/hedgerow/internal/input"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/fault"
)

// PartnerAttribute is the attribute that names the partner of each foreign member. No partner can assert it.
const PartnerAttribute = "partner"

// A Partner is another network that this one trusts to say who its members are.
type Partner struct {
	Name string `json:"name"`
	// Network is the fingerprint of its authority, in hexadecimal.
	Network string `json:"network"`
	Trust
	// Since is when it was last added after not being trusted.
	Since time.Time `json:"since"`
	// Pin is that of its latest token, and Succession the latest that its passports have shown. Either may be nil.
	Pin        *wire.Pin        `json:"pin,omitempty"`
	Succession *cert.Succession `json:"succession,omitempty"`
}

// Rekeyed returns the generation with which the partner's authority began, as far as its passports have shown.
func (p Partner) Rekeyed() uint32 {
	if p.Succession == nil {
		return 0
	}
	return p.Succession.InForce().Generation
}

// Behind reports whether a succession of the partner's should be pinned in place of the one that is.
func (p Partner) Behind(shown *cert.Succession) bool {
	if p.Succession == nil {
		return shown.RecoveryKey() != nil && shown.Meets(p.Pin)
	}
	later, _ := shown.Supersedes(p.Succession)
	return later
}

// Trusts reports whether the authority in force in a succession still speaks for the partner.
func (p Partner) Trusts(shown *cert.Succession) bool {
	if p.Succession == nil || p.Behind(shown) {
		return shown.Meets(p.Pin)
	}
	return p.Succession.Meets(p.Pin) && shown.InForce().Authority.Equal(p.Succession.InForce().Authority)
}

// Trust has the attributes that a partner may assert, and how many of its members may join.
type Trust struct {
	Attributes []string `json:"attributes"`
	Limit      int      `json:"limit"`
}

// TrustedAttributes returns the attributes that a member of the partner has here, given those that its home asserts.
func (p Partner) TrustedAttributes(asserted credentials.Attributes) credentials.Attributes {
	kept := credentials.Attributes{}
	maps.Copy(kept, asserted)
	maps.DeleteFunc(kept, func(name string, _ []string) bool { return !slices.Contains(p.Attributes, name) })
	kept[PartnerAttribute] = []string{p.Name}
	return kept
}

// KnownPartner returns the partner of a name, or an error that suggests the right name.
func (s *Settings) KnownPartner(name string) (Partner, error) {
	var names []string
	for _, p := range s.Partners {
		if p.Name == name {
			return p, nil
		}
		names = append(names, p.Name)
	}
	if len(names) == 0 {
		return Partner{}, fault.Invalidf("no partner is named %q; this network has none", name)
	}
	return Partner{}, fault.Invalidf("no partner is named %q; %s", name, input.Suggest(name, names))
}

// ReadmissionHint tells an operator how to undo the revocation of a device whose record has DeviceOnly set.
func ReadmissionHint(partner string) string {
	return fmt.Sprintf("to let the device back in, the operator can run `hedgerow keyserver partner rm %s` and add "+
		"the partner again", partner)
}
