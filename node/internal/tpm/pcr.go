package tpm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-tpm/tpm2"
)

const (
	pcrCount = 24
	none     = "none"
	// DefaultPCRs measure the firmware and the Secure Boot policy.
	DefaultPCRs = "0,7"
)

// A PCR is one register of the SHA-256 bank, and its value.
type PCR struct {
	Index uint8  `json:"index"`
	Value []byte `json:"value"`
}

// A Selection lists PCRs, in order.
type Selection []uint8

// ParseSelection reads "0,7" or "none".
func ParseSelection(text string) (Selection, error) {
	var s Selection
	if text == none {
		return s, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		index, err := strconv.ParseUint(strings.TrimSpace(word), 10, 8)
		if err != nil || index >= pcrCount {
			return nil, fmt.Errorf("%.40q is not a list of PCRs from 0 to %d, such as %s, or %s", text, pcrCount-1, DefaultPCRs, none)
		}
		s = append(s, uint8(index))
	}
	slices.Sort(s)
	return slices.Compact(s), nil
}

func (s Selection) String() string {
	if len(s) == 0 {
		return none
	}
	words := make([]string, len(s))
	for i, index := range s {
		words[i] = strconv.Itoa(int(index))
	}
	return strings.Join(words, ",")
}

// Selection returns the PCRs that the secret is sealed to.
func (s *Sealed) Selection() Selection { return selectionOf(s.PCRs) }

func selectionOf(pcrs []PCR) (s Selection) {
	for _, pcr := range pcrs {
		s = append(s, pcr.Index)
	}
	return s
}

func (s Selection) list() tpm2.TPMLPCRSelection {
	var indexes []uint
	for _, index := range s {
		indexes = append(indexes, uint(index))
	}
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{
		{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(indexes...)},
	}}
}

// read asks for one at a time, since a TPM leaves out those that do not fit.
func (c *conn) read(s Selection) (pcrs []PCR, err error) {
	for _, index := range s {
		read, err := tpm2.PCRRead{PCRSelectionIn: Selection{index}.list()}.Execute(c)
		if err != nil {
			return nil, fmt.Errorf("read PCR %d: %w", index, err)
		}
		if len(read.PCRValues.Digests) != 1 {
			return nil, fmt.Errorf("the TPM has no PCR %d in its SHA-256 bank; turn that bank on in the firmware", index)
		}
		pcrs = append(pcrs, PCR{index, read.PCRValues.Digests[0].Buffer})
	}
	return pcrs, nil
}

// policyOf returns the digest that a session reaches only under these values.
func policyOf(pcrs []PCR) ([]byte, error) {
	values := sha256.New()
	for _, pcr := range pcrs {
		values.Write(pcr.Value)
	}
	policy, err := tpm2.NewPolicyCalculator(tpm2.TPMAlgSHA256)
	if err != nil {
		return nil, err
	}
	err = tpm2.PolicyPCR{PcrDigest: tpm2.TPM2BDigest{Buffer: values.Sum(nil)}, Pcrs: selectionOf(pcrs).list()}.Update(policy)
	return policy.Hash().Digest, err
}

func describeChanges(then, now []PCR) string {
	var changes []string
	for i, pcr := range then {
		if !bytes.Equal(pcr.Value, now[i].Value) {
			changes = append(changes, fmt.Sprintf("PCR %d was %.8x and is %.8x", pcr.Index, pcr.Value, now[i].Value))
		}
	}
	return strings.Join(changes, ", ")
}
