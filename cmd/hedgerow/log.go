package main

import (
	"context"
	"fmt"
	"io"
	stdlog "log"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/gologshim"
	"github.com/spf13/cobra"

	"github.com/hedgerow-p2p/hedgerow/internal/display"
)

// A choice is a flag that takes one of some words.
type choice struct {
	value string
	words []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(word string) error {
	word = strings.ToLower(word)
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("it is one of %s", strings.Join(c.words, ", "))
	}
	c.value = word
	return nil
}

func addLogFlags(root *cobra.Command) {
	add := func(name, usage string, c *choice) {
		root.PersistentFlags().Var(c, name, usage+": "+strings.Join(c.words, ", "))
		_ = root.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(c.words, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	}
	add("log-level", "least `level` that is logged", &choice{"info", []string{"debug", "info", "warn", "error"}})
	add("log-format", "`format` of the log", &choice{"text", []string{"text", "json"}})
}

// loggerOf returns the log that a command's flags ask for, and sends the
// libraries' logs there too.
func loggerOf(cmd *cobra.Command) *slog.Logger {
	flags := cmd.Root().PersistentFlags()
	var level slog.Level
	_ = level.UnmarshalText([]byte(flags.Lookup("log-level").Value.String())) // The flag has checked it.
	log := newLogger(cmd.ErrOrStderr(), level)
	if flags.Lookup("log-format").Value.String() == "json" {
		log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
	}

	// The standard log has only the complaints of net/http and quic-go.
	slog.SetDefault(slog.New(libraryHandler{log.Handler()}))
	stdlog.SetOutput(slog.NewLogLogger(log.Handler(), slog.LevelWarn).Writer())
	if level > slog.LevelDebug {
		// It is about throughput beyond a node's, and would greet every new user.
		_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true")
	}
	if os.Getenv("GOLOG_LOG_LEVEL") == "" {
		gologshim.SetDefaultHandler(libraryHandler{log.Handler()})
	}
	return log
}

// A libraryHandler turns libp2p's warnings and errors into debug lines, and
// drops the rest. They are about peers that come and go, which a node expects.
type libraryHandler struct{ next slog.Handler }

func (h libraryHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && h.next.Enabled(ctx, slog.LevelDebug)
}

func (h libraryHandler) Handle(ctx context.Context, r slog.Record) error {
	r.Level = slog.LevelDebug
	return h.next.Handle(ctx, r)
}

func (h libraryHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryHandler{h.next.WithAttrs(attrs)}
}

func (h libraryHandler) WithGroup(name string) slog.Handler {
	return libraryHandler{h.next.WithGroup(name)}
}

// newLogger writes plain lines, for people.
func newLogger(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(lineHandler{w: w, mu: new(sync.Mutex), level: level})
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
	_, err := io.WriteString(h.w, display.Printable(line)+"\n")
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
