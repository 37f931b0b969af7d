package issuer

import "github.com/hedgerow-p2p/hedgerow/credentials/abe"

// Attributes returns the master key for publishers' requirements. The first call
// takes some tens of milliseconds.
func (i *Issuer) Attributes() *abe.Master {
	i.attributesOnce.Do(func() { i.attributes = must(abe.NewMaster(i.derive("attribute master", nil, 32))) })
	return i.attributes
}
