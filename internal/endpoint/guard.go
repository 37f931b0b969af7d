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

// cookiePath is all that the cookie opens: the topology page and its data.
const cookiePath = "/debug/"

var (
	errOrigin = errors.New("other web pages may not use this API")
	errHost   = errors.New("the Host header must be localhost or a loopback address")
	errToken  = errors.New("missing or wrong token: send \"Authorization: Bearer TOKEN\" with the token " +
		"in endpoint.json, or open the login URL that `hedgerow status` prints")
)

// A guard lets through the requests that are entitled to an answer.
type guard struct {
	next      http.Handler
	token     string
	scrape    string // the token that opens only the metrics
	login     func(secret string) (http.Handler, bool)
	strangers strangers
	public    []string
	// Browsers send a cookie to every port of a host, and so to other users'
	// servers. This one does not hold the token, and opens no events.
	cookie *http.Cookie
}

func newGuard(info Info, next http.Handler, public []string) *guard {
	return &guard{
		next:   next,
		token:  info.Token,
		public: append([]string{healthPath}, public...),
		cookie: &http.Cookie{
			Name:     "hedgerow_" + info.URL[strings.LastIndexByte(info.URL, ':')+1:],
			Value:    rand.Text(),
			Path:     cookiePath,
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
	if fromOtherPage(r) {
		WriteError(w, http.StatusForbidden, errOrigin)
		return
	}
	if challenge := r.Header.Get(challengeHeader); challenge != "" {
		w.Header().Set(proofHeader, prove(g.token, challenge))
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")

	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	if next, ok := g.askLogin(r, reads); ok {
		g.strangers.recognize(r)
		next.ServeHTTP(w, r)
		return
	}
	switch {
	case g.hasBearer(r), reads && isScrape(r, g.scrape):
		g.strangers.recognize(r)
	case reads && equal(r.URL.Query().Get("token"), g.token):
		g.strangers.recognize(r)
		http.SetCookie(w, g.cookie)
	case reads && (g.hasCookie(r) || g.isPublic(r.URL.Path)):
	default:
		w.Header().Set("WWW-Authenticate", "Bearer")
		WriteError(w, http.StatusUnauthorized, errToken)
		return
	}
	g.next.ServeHTTP(w, r)
}

// fromOtherPage reports whether a browser sent r for a page of another origin,
// which may be just another port. Following a link tells that page nothing.
func fromOtherPage(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		return origin != "http://"+r.Host
	}
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && r.Header.Get("Sec-Fetch-Dest") != "document"
}

func (g *guard) askLogin(r *http.Request, reads bool) (http.Handler, bool) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		secret = ""
	}
	if secret == "" && reads {
		secret = r.URL.Query().Get("token")
	}
	if g.login == nil || secret == "" || equal(secret, g.token) || equal(secret, g.scrape) {
		return nil, false
	}
	return g.login(secret)
}

func (g *guard) hasBearer(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return strings.EqualFold(scheme, "Bearer") && equal(token, g.token)
}

func (g *guard) hasCookie(r *http.Request) bool {
	cookie, err := r.Cookie(g.cookie.Name)
	return err == nil && equal(cookie.Value, g.cookie.Value) && covers(cookiePath, r.URL.Path)
}

func (g *guard) isPublic(requested string) bool {
	return slices.ContainsFunc(g.public, func(public string) bool { return covers(public, requested) })
}

func covers(allowed, requested string) bool {
	return requested == allowed || strings.HasSuffix(allowed, "/") && strings.HasPrefix(path.Clean(requested), allowed)
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
