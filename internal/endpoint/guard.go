package endpoint

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cookiePath is all that the cookie opens: the topology page and its data.
const cookiePath = "/debug/"

var (
	errOrigin  = errors.New("other web pages may not use this API, unless the node has their origin in --allow-origin")
	errHost    = errors.New("the Host header must be localhost or a loopback address; a proxy needs --behind-proxy")
	errNoToken = errors.New("missing token: send \"Authorization: Bearer TOKEN\" with the token in endpoint.json " +
		"or one from `hedgerow token add`, or open the login URL that `hedgerow status` prints")
	errWrongToken = errors.New("wrong token, or one that has expired or been withdrawn; the one in endpoint.json " +
		"changes at every start, and on a node `hedgerow token add` makes one that lasts")
	errScrapeToken = errors.New("the token in " + scrapeFile + " opens only GET " + scrapePath + ", as an Authorization header")
	errFailures    = fmt.Errorf("too many failed logins from this address: %w", errWrongToken)
)

// rules are what the guards of an endpoint's listeners have in common.
type rules struct {
	next     http.Handler
	token    string
	scrape   string // the token that opens only the metrics
	login    func(secret string) (http.Handler, bool)
	refusal  func(http.ResponseWriter, *http.Request, int) bool
	public   []string
	origins  origins
	failures *failures
}

// A guard lets through those requests to one listener that are entitled to an answer.
type guard struct {
	*rules
	facing facing
	// Each listener has its own strangers, so that other machines cannot crowd out this one.
	strangers strangers
	// Browsers send a cookie to every port of a host, and so to other users'
	// servers. This one does not hold the token, and opens no events.
	cookie http.Cookie
}

func newGuard(shared *rules, facing facing, port uint16) *guard {
	return &guard{rules: shared, facing: facing, cookie: http.Cookie{
		Name:     "hedgerow_" + strconv.Itoa(int(port)),
		Value:    rand.Text(),
		Path:     cookiePath,
		HttpOnly: true,
		SameSite: http.SameSiteStrictMode,
	}}
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")
	local, allowed, otherPage := g.facing == facingLoopback, g.origins.share(w, r), g.facing.fromOtherPage(r)
	switch {
	case local && !isLoopback((&url.URL{Host: r.Host}).Hostname()):
		// A web page can point its own name at 127.0.0.1, but cannot hide that name.
		WriteError(w, http.StatusForbidden, errHost)
	case otherPage && !allowed:
		WriteError(w, http.StatusForbidden, errOrigin)
	case allowed && isPreflight(r):
		answerPreflight(w, r)
	default:
		if challenge := r.Header.Get(challengeHeader); challenge != "" && local {
			w.Header().Set(proofHeader, prove(g.token, challenge))
		}
		g.admit(w, r, otherPage)
	}
}

// admit serves r as whoever it shows itself to be.
func (g *guard) admit(w http.ResponseWriter, r *http.Request, otherPage bool) {
	secret, inQuery := secretOf(r)
	if next, ok := g.handlerFor(r, secret, inQuery); ok {
		g.strangers.recognize(r)
		if inQuery && !otherPage && equal(secret, g.token) {
			cookie := g.cookie
			cookie.Secure = g.facing.scheme(r) == "https"
			http.SetCookie(w, &cookie)
		}
		next.ServeHTTP(w, r)
		return
	}
	switch reads := onlyReads(r); {
	case reads && !otherPage && g.hasCookie(r), reads && g.facing == facingLoopback && g.isPublic(r.URL.Path):
		g.next.ServeHTTP(w, r)
	case reads && r.URL.Path == healthPath:
		serveBareHealth(w, r, g.next)
	default:
		g.refuse(w, r, secret)
	}
}

// secretOf returns the token that r carries, if any. EventSource and links cannot set a header.
func secretOf(r *http.Request) (secret string, inQuery bool) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if secret = strings.TrimSpace(secret); secret != "" && strings.EqualFold(scheme, "Bearer") {
		return secret, false
	}
	if !onlyReads(r) {
		return "", false
	}
	return r.URL.Query().Get("token"), true
}

func (g *guard) handlerFor(r *http.Request, secret string, inQuery bool) (http.Handler, bool) {
	switch {
	case secret == "":
		return nil, false
	case equal(secret, g.token):
		return g.next, true
	case equal(secret, g.scrape):
		return g.next, !inQuery && onlyReads(r) && r.URL.Path == scrapePath
	case g.login != nil:
		return g.login(secret)
	}
	return nil, false
}

func (g *guard) refuse(w http.ResponseWriter, r *http.Request, secret string) {
	w.Header().Set("WWW-Authenticate", "Bearer")
	status, err := http.StatusUnauthorized, errWrongToken
	switch {
	case secret == "":
		err = errNoToken
	case equal(secret, g.scrape):
		err = errScrapeToken
	case !g.failures.add(g.facing.client(r)):
		w.Header().Set("Retry-After", strconv.Itoa(int(failureInterval.Seconds())))
		status, err = http.StatusTooManyRequests, errFailures
	}
	if g.refusal == nil || !g.refusal(w, r, status) {
		WriteError(w, status, err)
	}
}

func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}

func (g *guard) hasCookie(r *http.Request) bool {
	cookie, err := r.Cookie(g.cookie.Name)
	return err == nil && equal(cookie.Value, g.cookie.Value) && covers(cookiePath, r.URL.Path)
}

func (g *guard) isPublic(requested string) bool {
	return requested == healthPath || slices.ContainsFunc(g.public, func(public string) bool { return covers(public, requested) })
}

func covers(allowed, requested string) bool {
	return requested == allowed || strings.HasSuffix(allowed, "/") && strings.HasPrefix(path.Clean(requested), allowed)
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
