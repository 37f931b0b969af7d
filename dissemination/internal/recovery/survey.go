package recovery

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/hedgerow-p2p/hedgerow/dissemination/feed"
	"github.com/hedgerow-p2p/hedgerow/dissemination/internal/catalog"
	"github.com/hedgerow-p2p/hedgerow/internal/link"
)

// maxSurveyPages bounds the pages that a survey takes from one relay. They hold more feeds than the directory can.
const maxSurveyPages = 1 << 13

// A Survey asks every relay for the newest feed of each publisher, when the directory may have lost heads.
type Survey struct {
	seat   *Seat
	found  func([]*catalog.Feed)
	relays map[peer.ID]*surveyed
}

type surveyed struct {
	// after is the last publisher that the relay has listed.
	after peer.ID
	pages int
	done  bool
	pace  listPace
}

// NewSurvey returns a survey that has asked nobody yet. It calls found with the feeds of each page.
func (s *Seat) NewSurvey(found func([]*catalog.Feed)) *Survey {
	return &Survey{seat: s, found: found, relays: map[peer.ID]*surveyed{}}
}

// Pursue asks the relays that have not listed everything yet, and reports whether there are none.
func (v *Survey) Pursue() (answered bool) {
	p := v.seat.puller
	v.seat.config.Alarm.WantTick()
	answered = true
	for _, relay := range p.catalog.Relays() {
		if v.relays[relay.Peer] == nil {
			v.relays[relay.Peer] = &surveyed{}
		}
		said := v.relays[relay.Peer]
		answered = answered && said.done
		if !said.done && !p.settings.Disabled && said.pages < maxSurveyPages && said.pace.due(p.clock.Now) {
			v.ask(relay, said)
		}
	}
	return answered
}

func (v *Survey) ask(relay link.RecoveryPeer, said *surveyed) {
	query := feed.Query{Type: v.seat.config.Type, Publisher: said.after, Newest: true}
	v.seat.puller.sendList(relay, query, func(page *feed.Page, feeds []*catalog.Feed) {
		if said.after == query.Publisher {
			said.pages, said.done, said.pace = said.pages+1, !page.More, listPace{}
			if page.More {
				said.after = feeds[len(feeds)-1].Publisher
			}
		}
		v.found(feeds)
	})
}
