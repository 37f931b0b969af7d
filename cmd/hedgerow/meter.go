package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
)

// A file that is read within meterDelay shows no progress.
const meterDelay, meterInterval = time.Second, 200 * time.Millisecond

// A fileMeter shows on a terminal how much of a file has been read. All else
// for that terminal is written through it, so that no message shares its line.
type fileMeter struct {
	mu sync.Mutex
	// terminal is nil if there is none, or after stop.
	terminal, stderr io.Writer
	// shown is the width of the line on the screen.
	shown int
	due   time.Time

	file       io.Reader
	read, size int64
}

// newFileMeter takes over the command's standard error, if that is a terminal.
func newFileMeter(cmd *cobra.Command) *fileMeter {
	m := &fileMeter{stderr: cmd.ErrOrStderr()}
	if file, ok := m.stderr.(*os.File); ok && isTerminal(file) && os.Getenv("TERM") != "dumb" {
		m.terminal = file
		cmd.SetErr(m)
	}
	return m
}

func (m *fileMeter) follow(file io.Reader, size int64) io.Reader {
	m.file, m.size, m.due = file, size, time.Now().Add(meterDelay)
	return m
}

func (m *fileMeter) Read(p []byte) (int, error) {
	n, err := m.file.Read(p)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.read += int64(n)
	if now := time.Now(); m.terminal != nil && n > 0 && now.After(m.due) {
		size := max(m.size, m.read) // The file may have grown.
		line := fmt.Sprintf("%d%% of %s", 100*m.read/size, humanize.Bytes(uint64(size)))
		fmt.Fprintf(m.terminal, "\r%-*s", m.shown, line)
		m.shown, m.due = max(m.shown, len(line)), now.Add(meterInterval)
	}
	return n, err
}

func (m *fileMeter) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.erase()
	return m.stderr.Write(p)
}

func (m *fileMeter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.erase()
	m.terminal = nil
}

func (m *fileMeter) erase() {
	if m.shown > 0 {
		fmt.Fprint(m.terminal, "\r"+strings.Repeat(" ", m.shown)+"\r")
		m.shown = 0
	}
}
