package schema_test

import (
	"strings"
	"testing"

	"github.com/hedgerow-p2p/hedgerow/credentials/schema"
)

func TestHalfASurrogatePairIsNotReadable(t *testing.T) {
	for text, readable := range map[string]bool{
		`\ud83c\udf0b`: true, `\uD83C\uDF0B\u00fc`: true, `\\ud83c`: true, `\ufffd`: true,
		`cut \ud83c`: false, `\udf0b`: false, `\ud83c\u00fc`: false, `\ud83c\ud83c\udf0b`: false, `\\\ud83c`: false,
	} {
		err := schema.CheckReadable([]byte(`{"s":"` + text + `"}`))
		if readable != (err == nil) || err != nil && !strings.Contains(err.Error(), "surrogate") {
			t.Errorf("%s gave %v", text, err)
		}
	}
	for _, cutOff := range []string{`{"s":"\u`, `{"s":"\u00fc\`} {
		if err := schema.CheckReadable([]byte(cutOff)); err != nil {
			t.Errorf("%s is for the parser to refuse, but gave %v", cutOff, err)
		}
	}
}
