package keyserver

import (
	"time"

	"github.com/hedgerow-p2p/hedgerow/keyserver/internal/policy"
)

// An Explanation says what a member may do with one event.
type Explanation struct {
	Subscribe Verdict `json:"subscribe"`
	Publish   Verdict `json:"publish"`
	// Past is nil unless the member may read the event.
	Past *Past `json:"past,omitempty"`
}

// A Past says how far back a member may read events like one.
type Past struct {
	// From is zero if it may read all that are retained.
	From    time.Time `json:"from,omitzero"`
	Reasons []string  `json:"reasons"`
	// Command opens more of the past, once a time is put in place of its last word. It is empty if From is zero,
	// or if no date would help.
	Command string `json:"command,omitempty"`
}

// A Verdict names the grants and rules that allow an action or, if none does,
// why each falls short.
type Verdict struct {
	Allowed bool     `json:"allowed"`
	Reasons []string `json:"reasons"`
}

// Explain says whether a member gets keys to read a JSON event published now, how far back it may read such
// events, and whether it may publish it. It knows nothing of the member's filter,
// or of the readers or audience that a publisher requires.
func (a *Admin) Explain(name, typ string, event []byte) (Explanation, error) {
	return explainCommand.call(a, explainRequest{name, typ, event})
}

type explainRequest struct {
	Name, Type string
	Event      []byte
}

func (s *session) explain(r explainRequest) (explanation Explanation, err error) {
	err = s.read(func(v view) error {
		m, err := v.KnownMember(r.Name)
		if err != nil {
			return err
		}
		types, err := v.Schema(v.settings)
		if err != nil {
			return err
		}
		explainer, err := policy.NewExplainer(m, v.rules, types, r.Type, r.Event, s.now())
		if err != nil {
			return err
		}
		explanation.Subscribe = Verdict(explainer.Verdict(policy.Subscribe))
		explanation.Publish = Verdict(explainer.Verdict(policy.Publish))
		if explanation.Subscribe.Allowed {
			eventType, _ := types.Type(r.Type) // The explainer has read an event of it.
			locks, err := locksOf(v.Tx, v.settings, eventType)
			if err != nil {
				return err
			}
			explanation.Past = new(Past(explainer.Past(locks)))
		}
		return nil
	})
	return explanation, err
}
