package driver

import (
	"encoding/json"

	"github.com/hedgerow-p2p/hedgerow/dissemination/progress"
)

const relayCheckpointVersion = 1

// A relayCheckpoint is how far a relay has stored a type, as its log keeps that.
type relayCheckpoint struct {
	Version int `json:"version"`
	progress.Saved
}

// saveCheckpoints ignores failures. The disk is then failing for events too, which is reported.
func (d *Driver) saveCheckpoints(points map[string]progress.Checkpoint) {
	for typ, point := range points {
		if encoded, err := json.Marshal(relayCheckpoint{relayCheckpointVersion, point.Save()}); err == nil {
			_ = d.Journal.SaveCheckpoint(typ, encoded)
		}
	}
}

// RelayCheckpoint returns how far the node, as a relay, had stored a type when it last ran. If it cannot tell, that is
// zero, and the relay goes over all that is retained.
func (d *Driver) RelayCheckpoint(typ string) progress.Checkpoint {
	var saved relayCheckpoint
	if json.Unmarshal(d.Journal.Checkpoint(typ), &saved) != nil || saved.Version != relayCheckpointVersion {
		return progress.Checkpoint{}
	}
	point, _ := saved.Load() // It is zero after an error.
	return point
}
