package endpoint

import (
	"log/slog"
	"net/http"
)

// Config says what to serve, where, and to whom.
type Config struct {
	// Dir is the state folder, in which clients find endpoint.json.
	Dir   string
	Reach Reach
	// KeepPorts has a port of 0 mean the one that the last run in Dir had, while that is free.
	KeepPorts bool
	// Info goes into endpoint.json. Serve fills in the version and the URLs, and the token if it is empty.
	Info Info
	// Handler serves the owner, Prometheus and the public paths.
	Handler http.Handler
	// Public lists the paths besides /healthz that anyone on the machine may GET
	// without a token. One that ends in a slash covers all below it.
	Public []string
	// Login, if set, is asked about each request whose token is neither the owner's
	// nor the one for metrics. The handler that it returns serves that request,
	// whatever its path. It is called concurrently, and never with an empty secret.
	Login func(secret string) (http.Handler, bool)
	// Refuse, if set, may answer a request that has no good token in place of the usual JSON. It reports whether it has.
	Refuse func(w http.ResponseWriter, r *http.Request, status int) bool
	// Log may be nil.
	Log *slog.Logger
}
