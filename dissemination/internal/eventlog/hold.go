package eventlog

import "github.com/hedgerow-p2p/hedgerow/dissemination/coding"

// holdLimit is how much may be held outside the logs before nothing more is. The last hold may pass it by the size of
// one large event.
const holdLimit = 24 << 20

// A Hold is memory that is in use outside the logs: what a publisher has read back from its disk for a root, or a body
// that it is still sending. It counts toward the limits, so the logs shrink to make room for it. The zero Hold is empty.
type Hold struct {
	memory *Memory
	bytes  int
	body   *Body
}

// CanHold reports whether there is room for another hold.
func (m *Memory) CanHold() bool { return m.held < holdLimit }

// HoldBytes accounts for a number of bytes.
func (m *Memory) HoldBytes(bytes int) Hold {
	m.used += bytes
	m.held += bytes
	return Hold{memory: m, bytes: bytes}
}

// HoldBody keeps a body in memory even if no log has it. The hold is empty if there is no room for it.
func (m *Memory) HoldBody(body *coding.Body) Hold {
	if known := m.bodies[body.Manifest().ID]; !m.CanHold() && (known == nil || known.holds == 0) {
		return Hold{}
	}
	return m.holdBody(body)
}

func (m *Memory) holdBody(body *coding.Body) Hold {
	b := m.share(body)
	if b.holds == 0 {
		m.held += b.Manifest().Size
	}
	b.holds++
	return Hold{memory: m, body: b}
}

// Fill puts a body in place of the bytes that were held for it.
func (h *Hold) Fill(body *coding.Body) {
	m := h.memory
	h.Release()
	*h = m.holdBody(body)
}

// Release empties the hold.
func (h *Hold) Release() {
	m := h.memory
	if m == nil {
		return
	}
	m.used -= h.bytes
	m.held -= h.bytes
	if b := h.body; b != nil {
		b.holds--
		if b.holds == 0 {
			m.held -= b.Manifest().Size
		}
		m.unshare(b)
	}
	*h = Hold{}
}
