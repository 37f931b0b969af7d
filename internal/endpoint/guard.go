package endpoint

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

var (
	errHost  = errors.New("the Host header must be localhost or a loopback address")
	errToken = errors.New("missing or wrong token: send \"Authorization: Bearer TOKEN\" with the token " +
		"in endpoint.json, or open the login URL that `hedgerow status` prints")
)

// A guard lets through the requests that are entitled to an answer.
type guard struct {
	next            http.Handler
	token, instance string
	public          []string
	// Browsers send a cookie to every port of a host, so this one has a name
	// of its own, does not hold the token, and only allows reading.
	cookie *http.Cookie
}

func newGuard(info Info, next http.Handler, public []string) *guard {
	return &guard{
		next:     next,
		token:    info.Token,
		instance: info.instance(),
		public:   append([]string{healthPath}, public...),
		cookie: &http.Cookie{
			Name:     "hedgerow_" + info.URL[strings.LastIndexByte(info.URL, ':')+1:],
			Value:    rand.Text(),
			Path:     "/",
			HttpOnly: true,
			SameSite: http.SameSiteStrictMode,
		},
	}
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A web page can point its own name at 127.0.0.1, but cannot hide that name.
	if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
		WriteError(w, http.StatusForbidden, errHost)
		return
	}
	w.Header().Set(instanceHeader, g.instance)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")

	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case g.hasBearer(r):
	case reads && equal(r.URL.Query().Get("token"), g.token):
		http.SetCookie(w, g.cookie)
	case reads && (g.hasCookie(r) || g.isPublic(r.URL.Path)):
	default:
		w.Header().Set("WWW-Authenticate", "Bearer")
		WriteError(w, http.StatusUnauthorized, errToken)
		return
	}
	g.next.ServeHTTP(w, r)
}

func (g *guard) hasBearer(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && equal(token, g.token)
}

func (g *guard) hasCookie(r *http.Request) bool {
	cookie, err := r.Cookie(g.cookie.Name)
	return err == nil && equal(cookie.Value, g.cookie.Value)
}

func (g *guard) isPublic(requested string) bool {
	return slices.ContainsFunc(g.public, func(public string) bool {
		return requested == public ||
			strings.HasSuffix(public, "/") && strings.HasPrefix(path.Clean(requested), public)
	})
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
