package simnet

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/hedgerow-p2p/hedgerow/internal/clock"
	"github.com/hedgerow-p2p/hedgerow/internal/env"
)

// A Machine has a link to the network and a clock. Any number of nodes and key
// servers may run on it, at once or in turn. It is safe for concurrent use.
type Machine struct {
	network *Network
	cut     atomic.Bool
	clock   machineClock
}

// NewMachine adds a machine whose link works and whose clock is right.
func (n *Network) NewMachine() *Machine { return &Machine{network: n} }

// Env returns the environment of a node or key server that runs on the machine.
func (m *Machine) Env() env.Env {
	return env.Env{
		Clock:     clock.New(m.clock.now),
		ListenUDP: func(_ string, addr *net.UDPAddr) (net.PacketConn, error) { return m.network.listen(m, addr) },
	}
}

// Now returns the time on the machine's clock.
func (m *Machine) Now() time.Time { return m.clock.now() }

// Cut loses all packets from and to the machine's sockets until Restore. To stop a
// process as a crash would, cut its link first, so that its last words go nowhere.
func (m *Machine) Cut() { m.cut.Store(true) }

// Restore undoes Cut.
func (m *Machine) Restore() { m.cut.Store(false) }

// StepClock moves the wall clock by d at once, and leaves the monotonic clock and
// timers alone. That sets the clock wrong or right. A step forward is also all that
// a process sees of a sleep, so stepping every machine has the whole network sleep
// at no cost. The key server's Admin, Restore and Promote read time.Now instead.
func (m *Machine) StepClock(d time.Duration) { m.clock.step(d) }

// Suspend puts the machine to sleep while the others go on: until Resume, its link
// is dead and its clock all but stands still. Unlike in a real sleep, Go's timers go
// on firing, since nothing can stop those of one machine alone.
func (m *Machine) Suspend() { m.clock.suspend() }

// Resume wakes the machine. Its wall clock jumps over the sleep, and its monotonic
// clock goes on from where it stood.
func (m *Machine) Resume() { m.clock.resume() }

func (m *Machine) connected() bool { return !m.cut.Load() && !m.clock.suspended() }
