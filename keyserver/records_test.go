package keyserver

import (
	"encoding/json"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// fill gives every field of a value, at any depth, a value that is not zero and that no other field has.
func fill(t *testing.T, v reflect.Value, count *int) {
	*count++
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(int64(*count), 0).UTC()))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(t, v.Field(i), count)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, v.Index(0), count)
	case v.Kind() == reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem()
		fill(t, element, count)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("key"), element)
	case v.Kind() == reflect.String:
		v.SetString(strconv.Itoa(*count))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(int64(*count))
	case v.CanUint():
		v.SetUint(uint64(*count))
	case v.Kind() == reflect.Pointer: // These stand for keys and signatures, which are hidden.
	default:
		t.Fatalf("cannot fill a %s", v.Type())
	}
}

func wantSameFields[Stored, Public any](t *testing.T, convert func(*Stored) Public, hidden ...string) {
	t.Helper()
	fields := func(value any) (byName map[string]any) {
		encoded, err := json.Marshal(value)
		check(t, err)
		check(t, json.Unmarshal(encoded, &byName))
		return byName
	}
	var empty, full Stored
	fill(t, reflect.ValueOf(&full).Elem(), new(0))
	for _, record := range []*Stored{&empty, &full} {
		want, got := fields(record), fields(convert(record))
		for _, name := range hidden {
			delete(want, name)
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("a program sees\n%v, and the record has\n%v", got, want)
		}
	}
}

// A field that is added to a stored record must either be shown to programs, or be named here as hidden.
func TestProgramsSeeEveryStoredFieldButTheSecrets(t *testing.T) {
	wantSameFields(t, memberFrom, "invite_hash")
	wantSameFields(t, replicaFrom, "identity", "token_hash", "own_key")
	wantSameFields(t, func(p *policy.Partner) Partner { return partnerFrom(*p) })
}
