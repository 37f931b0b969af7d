package page

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"path"
	"strings"
)

// The login page carries its style within it, since whoever sees it is refused any other file.
var (
	//go:embed login.html
	loginPage string
	//go:embed login.css
	loginStyle string
)

// Refuse answers a browser that has come for the page without a good login, by saying how to log in. It reports
// whether r is such a request. If not it writes nothing, and the caller refuses r as it would any other.
func Refuse(w http.ResponseWriter, r *http.Request, status int) bool {
	wantsPage := r.URL.Path == "/" || strings.HasPrefix(path.Clean(r.URL.Path)+"/", Path)
	if r.Method != http.MethodGet || !wantsPage || !strings.Contains(r.Header.Get("Accept"), "text/html") {
		return false
	}
	hash := sha256.Sum256([]byte(loginStyle))
	w.Header().Set("Content-Security-Policy",
		"default-src 'none'; frame-ancestors 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+"'")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	// It fails only if the browser has gone.
	_, _ = io.WriteString(w, strings.Replace(loginPage, "<style>", "<style>"+loginStyle, 1))
	return true
}
