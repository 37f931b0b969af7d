package endpoint

import (
	"log"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// errorLog sorts what net/http logs. Anyone who can reach a port can cause most
// of those lines, and some of them quote what the client sent, which may be a token.
type errorLog struct {
	log                 *slog.Logger
	handshakes, accepts rate.Sometimes
}

func newErrorLog(to *slog.Logger) *log.Logger {
	return log.New(&errorLog{
		log: to, handshakes: rate.Sometimes{Interval: time.Second}, accepts: rate.Sometimes{Interval: time.Minute},
	}, "", 0)
}

func (e *errorLog) Write(p []byte) (int, error) {
	switch line := strings.TrimSpace(string(p)); {
	case strings.HasPrefix(line, "http: panic"), strings.HasPrefix(line, "http2: panic"):
		e.log.Error(line)
	case strings.HasPrefix(line, "http: Accept error"):
		e.accepts.Do(func() { e.log.Warn(line) })
	case strings.HasPrefix(line, "http: TLS handshake error"):
		e.handshakes.Do(func() { e.log.Debug(line) })
	}
	return len(p), nil
}
