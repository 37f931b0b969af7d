package node

import "time"

// AttributeKeysUntil returns how far attribute keys have been fetched ahead.
func (n *Node) AttributeKeysUntil() time.Time { return n.lasts(n.attributes.latest()) }
