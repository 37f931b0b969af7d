// Package page serves the live topology page. The page needs nothing but its
// own files and GET /debug/topology.
package page

import (
	"embed"
	"io/fs"
	"net/http"
)

// Path is where the page is served.
const Path = "/debug/"

// policy allows only the page's own files. Trusted Types make the browser
// refuse any string as markup, should a script ever try one.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed static
var embedded embed.FS

// Register adds the page's routes to mux.
func Register(mux interface {
	HandleFunc(string, func(http.ResponseWriter, *http.Request))
}) {
	static, _ := fs.Sub(embedded, "static") // fails only for a malformed name
	files := http.StripPrefix(Path, http.FileServerFS(static))
	mux.HandleFunc("GET "+Path, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		files.ServeHTTP(w, r)
	})
}
