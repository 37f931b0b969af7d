package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/hedgerow-p2p/hedgerow/internal/api"
)

// newLogger writes plain lines, for people. $HEDGEROW_LOG sets the level.
func newLogger(w io.Writer) *slog.Logger {
	h := lineHandler{w: w, mu: new(sync.Mutex)}
	if level := os.Getenv("HEDGEROW_LOG"); level != "" && h.level.UnmarshalText([]byte(level)) != nil {
		fmt.Fprintf(w, "warning: HEDGEROW_LOG=%q is not debug, info, warn or error\n", level)
	}
	return slog.New(h)
}

type lineHandler struct {
	w     io.Writer
	mu    *sync.Mutex
	level slog.Level
	// attrs are already formatted, and group is the prefix of further keys.
	attrs, group string
}

var levelPrefixes = map[slog.Level]string{slog.LevelDebug: "debug: ", slog.LevelWarn: "warning: ", slog.LevelError: "error: "}

func (h lineHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h lineHandler) Handle(_ context.Context, r slog.Record) error {
	line := levelPrefixes[r.Level] + r.Message + h.attrs
	for attr := range r.Attrs {
		line += h.format(attr)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := io.WriteString(h.w, api.Printable(line)+"\n")
	return err
}

func (h lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h.attrs += h.format(attr)
	}
	return h
}

func (h lineHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func (h lineHandler) format(attr slog.Attr) string {
	value := attr.Value.Resolve().String()
	if value == "" || strings.ContainsAny(value, ` "=`) {
		value = strconv.Quote(value)
	}
	return " " + h.group + attr.Key + "=" + value
}
