package main

import (
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/cmd/hedgerow/internal/stdio"
	"github.com/hedgerow-p2p/hedgerow/internal/records"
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
	records    int64
}

// newFileMeter takes over the command's standard error, if that is a terminal.
func newFileMeter(cmd *cobra.Command) *fileMeter {
	m := &fileMeter{stderr: cmd.ErrOrStderr()}
	if stdio.Of(cmd.Context()).Err.IsTerminal() && os.Getenv("TERM") != "dumb" {
		m.terminal = m.stderr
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
	if n > 0 {
		m.show()
	}
	return n, err
}

// count keeps the meter moving while records go slowly, and the file is read far ahead.
func (m *fileMeter) count(input iter.Seq2[records.Record, error]) iter.Seq2[records.Record, error] {
	if m.terminal == nil || m.size == 0 {
		return input
	}
	return func(yield func(records.Record, error) bool) {
		for record, err := range input {
			m.mu.Lock()
			m.records++
			m.show()
			m.mu.Unlock()
			if !yield(record, err) {
				return
			}
		}
	}
}

func (m *fileMeter) show() {
	if now := time.Now(); m.terminal != nil && now.After(m.due) {
		size := max(m.size, m.read) // The file may have grown.
		line := fmt.Sprintf("%d%% of %s", 100*m.read/size, humanize.Bytes(uint64(size)))
		if m.records > 0 {
			line = "record " + humanize.Comma(m.records) + "; read " + line
		}
		fmt.Fprintf(m.terminal, "\r%-*s", m.shown, line)
		m.shown, m.due = max(m.shown, len(line)), now.Add(meterInterval)
	}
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
