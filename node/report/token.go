package report

import "time"

// A Token lets a program use part of a node, over HTTP or by Node.Login.
type Token struct {
	Name string `json:"name"`
	// Subscribe and Publish are grants, such as "quakes: mag >= 4.5".
	Subscribe []string `json:"subscribe,omitempty"`
	Publish   []string `json:"publish,omitempty"`
	// Metrics lets its holder read the node's metrics.
	Metrics bool `json:"metrics,omitempty"`
	// Created is set by the node. Expires is zero if the token lasts until it is removed.
	Created time.Time `json:"created,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
}
