package stdio

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestMessagesThatNobodyReadsAreQueuedAndThenCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		m := newMessages(writer, nil)
		message, began := strings.Repeat("x", 1023)+"\n", time.Now()
		for range maxQueued/len(message) + 7 {
			_, _ = io.WriteString(m, message)
		}
		if waited := time.Since(began); waited != patience {
			t.Errorf("the writer was held up for %v", waited)
		}
		go func() {
			m.Flush()
			_ = writer.Close()
		}()
		text, _ := io.ReadAll(reader)
		if kept := strings.Count(string(text), message); kept != maxQueued/len(message) || !strings.Contains(string(text), "7 messages were left out") {
			t.Errorf("%d messages came, and then %q", kept, text[max(0, len(text)-100):])
		}
	})
}

func TestASlowReaderGetsEveryMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		m, message := newMessages(writer, nil), make([]byte, maxQueued/2)
		go func() {
			for range 10 {
				_, _ = m.Write(message)
			}
			_ = writer.Close()
		}()
		for range 10 {
			time.Sleep(patience / 2)
			if _, err := io.ReadFull(reader, make([]byte, len(message))); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestAnInterruptedInputEndsAfterWhatWasOnItsWay(t *testing.T) {
	const line = "0123456789\n"
	for name, c := range map[string]struct {
		lines       int
		pause       time.Duration
		least, most int
	}{
		"a writer that pauses":   {lines: 3, least: 3, most: 3},
		"a writer that trickles": {lines: 1000, pause: inputPause / 2, least: 40, most: 42},
		"a full socket":          {lines: 30_000, least: 30_000, most: 30_000},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			reader, writer := io.Pipe()
			defer time.Sleep(inputPause)
			defer reader.Close()
			interrupt()
			go func() {
				for range c.lines {
					time.Sleep(c.pause)
					// A pipe may hand a line over in pieces.
					_, _ = io.WriteString(writer, line[:4])
					if _, err := io.WriteString(writer, line[4:]); err != nil {
						return
					}
				}
			}()
			in := NewInput(ctx, reader)
			text, err := io.ReadAll(in)
			if in.Overrun() != (c.most < c.lines) {
				t.Errorf("%s: Overrun is %t", name, in.Overrun())
			}
			if lines := strings.Count(string(text), line); !errors.Is(err, ErrInterrupted) || lines < c.least || lines > c.most || len(text)%len(line) != 0 {
				t.Errorf("%s: got %d lines in %d bytes, and %v", name, lines, len(text), err)
			}
		})
	}
}
