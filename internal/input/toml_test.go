package input

import (
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
)

func TestBracketsAndDotsInValuesAreNoLevels(t *testing.T) {
	many := strings.Repeat("[{a.", 200)
	for _, source := range []string{
		`a = "\"` + many + `"`,
		`a = '` + many + `\'`,
		"a = \"\"\"\n\"" + many + "\"\"\"\"\n",
		"# " + many + "\n[a] # " + many + "\nb = 1",
		"a = [" + strings.Repeat("1.5, [2.5], {b = 1.5},\n", 200) + "]",
		strings.Repeat("[[a.b]]\nc.d = 1.5\n", 200),
	} {
		if _, err := toml.Decode(source, new(map[string]any)); err != nil {
			t.Fatal(err)
		}
		if err := CheckTOML(source); err != nil {
			t.Errorf("%.40q: %v", source, err)
		}
	}
}

// Whatever comes first, it cannot hide a deep key from Check and show it to the parser.
func FuzzCheckTOML(f *testing.F) {
	for _, seed := range []string{"", "[a.b]\n", "[[a]]\n", "x = [{", "x='''\"'''' # \"\ny=\"\\\"'\"\n", "x = \"\"\"\\\n\"\"\"\n", `x = {y = "", `} {
		f.Add(seed, "")
		f.Add(seed, "}]")
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		source := before + strings.Repeat("k.", maxLevels) + "k = 1" + after
		if CheckTOML(source) != nil {
			return
		}
		parsed, _ := toml.Decode(source, new(map[string]any))
		for _, key := range parsed.Keys() {
			if len(key) > maxLevels {
				t.Fatalf("%q passed, and has the key %s", source, key)
			}
		}
	})
}
