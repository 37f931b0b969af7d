package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/internal/drops"
	"github.com/hedgerow-p2p/hedgerow/internal/wire"
)

// A vector is bytes of one of the formats, and either what they say or why they are refused.
type vector struct {
	Format  string `json:"format"`
	About   string `json:"about"`
	Refused string `json:"refused,omitempty"`
	Values  values `json:"values,omitempty"`
	Bytes   blob   `json:"bytes"`
}

func (n *network) vectors(t testing.TB) []vector {
	return slices.Concat(
		stored[[]vector](t, "vectors/certificates.json"),
		stored[[]vector](t, "vectors/records.json"),
		stored[[]vector](t, "vectors/secrets.json"),
		stored[[]vector](t, "vectors/link.json"),
		golden(t, "list.json", n.listVectors),
		golden(t, "locks.json", n.lockVectors),
		golden(t, "link.json", n.linkVectors),
	)
}

func TestVectors(t *testing.T) {
	n := newNetwork(t)
	for _, v := range n.vectors(t) {
		got, err := formats[v.Format](n, v.Bytes)
		if reason, ok := drops.Of(err); v.Refused != "" {
			if !ok || reason.Error() != v.Refused {
				t.Errorf("%s, %s: got %v, want %s", v.Format, v.About, err, v.Refused)
			}
		} else if err != nil || !reflect.DeepEqual(plain(got), v.Values) {
			t.Errorf("%s, %s: got %v, %v, want %v", v.Format, v.About, plain(got), err, v.Values)
		}
	}
}

// plain returns values as they are read from a file.
func plain(v values) (read values) {
	if err := json.Unmarshal(must(json.Marshal(v)), &read); err != nil {
		panic(err)
	}
	return read
}

// good makes a vector, whose values must hold each of what went into it.
func (n *network) good(format, about string, encoded []byte, holds ...any) vector {
	v := must(formats[format](n, encoded))
	for _, value := range holds {
		if !bytes.Contains(must(json.Marshal(v)), must(json.Marshal(value))) {
			panic(fmt.Sprintf("%s, %s: %v lacks %v", format, about, v, value))
		}
	}
	return vector{Format: format, About: about, Values: v, Bytes: encoded}
}

func bad(format, about string, encoded []byte, reason drops.Reason) vector {
	return vector{Format: format, About: about, Refused: reason.Error(), Bytes: encoded}
}

// flipped changes one bit in the last byte of part, where that first is in whole.
func flipped(whole, part []byte) []byte {
	changed := bytes.Clone(whole)
	changed[bytes.Index(whole, part)+len(part)-1] ^= 1
	return changed
}

func forged(signed *wire.Signed) []byte { return flipped(wire.Marshal(signed), signed.GetBody()) }
