package abe

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cloudflare/circl/abe/cpabe/tkn20"

	"github.com/hedgerow-p2p/hedgerow/credentials"
)

var (
	epoch  = credentials.Epoch{Slot: 7, Generation: 1}
	secret = []byte("thirty-two bytes of event secret")
	master = sync.OnceValue(func() *Master { return must(NewMaster([]byte("seed"))) })
	public = sync.OnceValue(func() *Public { return must(ParsePublic(master().Public())) })
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func keyFor(epoch credentials.Epoch, attributes credentials.Attributes) *Key {
	return must(ParseKey(must(master().Issue(epoch, attributes))))
}

func TestPoliciesMeanWhatRequirementsMean(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var generate func(depth int) string
	generate = func(depth int) string {
		if depth > 0 && random.IntN(3) > 0 {
			return "(" + generate(depth-1) + pick(" and ", " or ") + generate(depth-1) + ")"
		}
		operand := pick(`"x"`, `"ü) or a:b"`, `"3"`, `"several"`, `3`, `30e-1`, `0`, `true`, `false`)
		return pick("a", "größe", "epoch") + pick(" = "+operand, " != "+operand, " in ("+operand+", "+operand+")")
	}
	met := 0
	const rounds = 2000
	for range rounds {
		member := credentials.Attributes{}
		for range random.IntN(7) {
			name := pick("a", "größe", "epoch")
			member[name] = append(member[name], pick("x", "u\u0308) or a:b", "3", "3.00", "-0", "TRUE", "false", "several"))
		}
		e := must(Parse(generate(3)))
		var labels tkn20.Attributes
		labels.FromMap(labelsOf(epoch, member))
		policy := must(policyOf(epoch, e))
		if got := policy.Satisfaction(labels); got != e.Matches(member) {
			t.Fatalf("%v under %s: the policy says %v", member, e, got)
		} else if got {
			met++
		}
	}
	if met < rounds/10 || met > rounds*9/10 {
		t.Errorf("%d of %d were met, which tests little", met, rounds)
	}
}

func TestOnlyThoseWhoMeetARequirementOpen(t *testing.T) {
	t.Parallel()
	key := keyFor(epoch, credentials.Attributes{"role": {"nurse", "night: lead"}, "site": {"Zürich"}})
	for text, meets := range map[string]bool{
		`role = "nurse" and role in ("cook", "night: lead")`:    true,
		`site != "Bern" and site != "Chur" and role != "nurse"`: true,
		`site != "Zürich" or floor != 1 or role = "cook"`:       false,
	} {
		e := must(Parse(text))
		if opened, err := key.Open(epoch, e, must(public().Seal(epoch, e, secret))); bytes.Equal(opened, secret) != meets {
			t.Errorf("%s: opened %q, %v", text, opened, err)
		}
	}
}

// A keyFile is circl's encoding of a key, taken apart.
type keyFile struct {
	labels       map[string][]byte
	k1, k2       []byte
	k3, wildcard map[string][]byte
}

func splitKey(b []byte) keyFile {
	take := func(n int) (part []byte) {
		part, b = b[:n], b[n:]
		return part
	}
	count := func() int { return int(binary.LittleEndian.Uint16(take(2))) }
	field := func() []byte { return take(count()) }
	table := func(value func() []byte) map[string][]byte {
		m := map[string][]byte{}
		for range count() {
			label := string(field())
			m[label] = value()
		}
		return m
	}
	count()
	return keyFile{table(func() []byte { return take(33) }), field(), field(), table(field), table(field)}
}

func (f keyFile) join() *Key {
	field := func(b []byte) []byte { return append(binary.LittleEndian.AppendUint16(nil, uint16(len(b))), b...) }
	table := func(m map[string][]byte, value func([]byte) []byte) []byte {
		b := binary.LittleEndian.AppendUint16(nil, uint16(len(m)))
		for label, v := range m {
			b = slices.Concat(b, field([]byte(label)), value(v))
		}
		return b
	}
	return must(ParseKey(slices.Concat(field(table(f.labels, bytes.Clone)), field(f.k1), field(f.k2), table(f.k3, field), table(f.wildcard, field))))
}

// borrow returns f with the labels of another key that it lacks, and their parts.
func (f keyFile) borrow(other keyFile) keyFile {
	for label := range other.labels {
		if f.labels[label] == nil {
			f.labels[label], f.k3[label] = other.labels[label], other.k3[label]
		}
	}
	return f
}

func TestKeysEnforceWhatTheLabelsSay(t *testing.T) {
	t.Parallel()
	e := must(Parse(`role = "doctor" and site = "north"`))
	sealed := must(public().Seal(epoch, e, secret))
	both := credentials.Attributes{"role": {"doctor"}, "site": {"north"}}
	doctor := must(master().Issue(epoch, credentials.Attributes{"role": {"doctor"}}))
	northerner := must(master().Issue(epoch, credentials.Attributes{"site": {"north"}}))
	rightful := splitKey(must(master().Issue(epoch, both)))
	if opened, err := rightful.join().Open(epoch, e, sealed); !bytes.Equal(opened, secret) {
		t.Fatalf("a key that was taken apart and put together: %v", err)
	}
	// These claim all the right labels, so only the algebra is left to stop them.
	relabelled := func(other credentials.Epoch) keyFile {
		f := splitKey(must(master().Issue(other, both)))
		f.labels = rightful.labels
		return f
	}
	boaster := splitKey(doctor)
	boaster.labels = rightful.labels
	for label := range rightful.k3 {
		if boaster.k3[label] == nil {
			boaster.k3[label] = boaster.k3["epoch"]
		}
	}
	for name, forged := range map[string]keyFile{
		"a claimed attribute":  boaster,
		"pooled keys":          splitKey(doctor).borrow(splitKey(northerner)),
		"pooled the other way": splitKey(northerner).borrow(splitKey(doctor)),
		"the last slot":        relabelled(credentials.Epoch{Slot: epoch.Slot - 1, Generation: epoch.Generation}),
		"the last generation":  relabelled(credentials.Epoch{Slot: epoch.Slot, Generation: epoch.Generation - 1}),
	} {
		// This is circl's word for a wrong key, after all its pairings.
		if opened, err := forged.join().Open(epoch, e, sealed); err == nil || err.Error() != "failure of decryption" {
			t.Errorf("%s: opened %q, %v", name, opened, err)
		}
	}
}

func TestMalformedCiphertextsPanicNothing(t *testing.T) {
	t.Parallel()
	key, e := keyFor(epoch, credentials.Attributes{"a": {"x"}}), must(Parse(`a = "x"`))
	sealed := must(public().Seal(epoch, e, secret))
	open := func(ciphertext []byte) error {
		opened, err := key.Open(epoch, e, ciphertext)
		if err == nil {
			t.Errorf("opened %q", opened)
		}
		return err
	}
	contained := 0
	for at := range len(sealed) - 4 {
		// A matrix starts with its rows and columns.
		if m := sealed[at : at+4]; (m[0] == 3 || m[0] == 4) && bytes.Equal(m[1:], []byte{0, 1, 0}) {
			swapped := bytes.Clone(sealed)
			swapped[at], swapped[at+2] = m[2], m[0]
			if err := open(swapped); err != nil && strings.Contains(err.Error(), "malformed input") {
				contained++
			}
		}
	}
	if contained == 0 {
		t.Error("no swap made circl panic, so this tests nothing")
	}
	for at := 0; at < len(sealed); at += 1 + at/8 {
		damaged := bytes.Clone(sealed)
		damaged[at] ^= 0x81
		_, _ = open(damaged), open(sealed[:at])
	}
	if err := open(make([]byte, maxCiphertext+1)); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("an oversized ciphertext: %v", err)
	}
	_ = open(must(public().Seal(epoch, must(Parse(`a = "x" or a = "y"`)), secret)))
}

func TestWhatKeysCannotEnforceIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`a = 1 and level >= 3`:                             "column 11: keys cannot enforce >=",
		`level between 1 and 2`:                            "keys cannot enforce between",
		`site starts_with "n"`:                             "keys cannot enforce starts_with",
		`a in (` + strings.Repeat("1, ", maxValues) + `1)`: fmt.Sprint("it names ", maxValues+1),
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", text, err, want)
		}
	}
}

func TestTheLargestRequirementFits(t *testing.T) {
	t.Parallel()
	// A label that repeats under != costs the most, and all grow alike.
	size := func(values int) int {
		return len(must(public().Seal(epoch, must(Parse(strings.Repeat(`a != 1 and `, values-1)+`a != 1`)), secret)))
	}
	one := size(1)
	if largest := one + (size(2)-one)*(maxValues-1); largest > maxCiphertext {
		t.Errorf("%d bytes, over the limit of %d", largest, maxCiphertext)
	}
}

func BenchmarkKeys(b *testing.B) {
	member := credentials.Attributes{"role": {"doctor"}, "site": {"north"}}
	key, e := keyFor(epoch, member), must(Parse(`role = "doctor" and site = "north"`))
	sealed := must(public().Seal(epoch, e, secret))
	run := func(name string, f func() ([]byte, error)) {
		b.Run(name, func(b *testing.B) {
			var result []byte
			for b.Loop() {
				result = must(f())
			}
			b.ReportMetric(float64(len(result)), "bytes")
		})
	}
	run("issue", func() ([]byte, error) { return master().Issue(epoch, member) })
	run("seal", func() ([]byte, error) { return public().Seal(epoch, e, secret) })
	run("open", func() ([]byte, error) { return key.Open(epoch, e, sealed) })
}
