package filter_test

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/filter"
)

// matchesJSON checks that a string in a filter means what it means in a JSON event, also once it has been printed.
func matchesJSON(t *testing.T, inFilter, inEvent string) {
	t.Helper()
	typ := quakes(t)
	values, err := typ.ReadEvent([]byte(`{"net": ` + inEvent + `}`))
	if err != nil {
		t.Fatal(err)
	}
	source := "net = " + inFilter
	for range 2 {
		e, err := filter.Parse(typ, source)
		if err != nil {
			t.Fatal(err)
		}
		if !e.Matches(values) {
			t.Errorf("%q does not match the value %s", source, inEvent)
		}
		source = e.String()
	}
}

func TestJSONEscapesWork(t *testing.T) {
	for inFilter, inEvent := range map[string]string{
		`"Z\u00fcrich"`:      `"Zürich"`,
		`'Z\u00FCrich'`:      `"Zürich"`,
		`"Zu\u0308rich"`:     `"Zürich"`,
		`"\ud83c\udf0b"`:     `"🌋"`,
		`"\ufffd"`:           `"�"`,
		`"a\/b"`:             `"a/b"`,
		`"\b\f\n\r\t\u0000"`: `"\b\f\n\r\t\u0000"`,
		`"\u005cn\u0022"`:    `"\\n\""`,
		`"C:\\new"`:          `"C:\\new"`,
		`"it\'s"`:            `"it's"`,
		"'a\tb'":             `"a\tb"`,
	} {
		matchesJSON(t, inFilter, inEvent)
	}
}

func TestWhatAJSONLibraryWritesMatchesItself(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(6, 6)), []rune("an\\\"'/u0<&\x00\x1b\n\t\u2028é🌋")
	for range 500 {
		text := make([]rune, random.IntN(8))
		for i := range text {
			text[i] = alphabet[random.IntN(len(alphabet))]
		}
		encoded, err := json.Marshal(string(text))
		if err != nil {
			t.Fatal(err)
		}
		matchesJSON(t, string(encoded), string(encoded))
	}
}

func TestABadEscapeIsAnErrorThatSaysHowToWriteABackslash(t *testing.T) {
	typ := quakes(t)
	for source, want := range map[string]string{
		`net = "C:\Users"`:     `column 10: \U is not an escape`,
		`net = "é\é"`:          `column 9: \é is not an escape`,
		`net = "C:\users"`:     `column 10: \u needs four hexadecimal digits`,
		`net = "\u12"`:         `\u needs four`,
		`net = "\u+123"`:       `\u needs four`,
		`net = "\ud83c"`:       `\ud83c is half of a surrogate pair`,
		`net = "\ud83c\u0041"`: `\ud83c is half`,
		`net = "\udf0b\ud83c"`: `\udf0b is half`,
		`net = "C:\"`:          `column 7: this string has no closing quote`,
		`net = "C:\`:           `column 7: this string has no closing quote`,
	} {
		_, err := filter.Parse(typ, source)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `write a backslash as \\`) {
			t.Errorf("%s: got %v, want %q and how to write a backslash", source, err, want)
		}
	}
}
