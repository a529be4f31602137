package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"raftsidecar/ipc"
)

// contentPolicy lets the page load only its own files. Trusted Types make the browser refuse
// innerHTML and its kin, so a name cannot become markup even through a mistake in the scripts.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'"

func withSafeHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// localHostsOnly stops DNS rebinding: a site that points its own name at 127.0.0.1 still sends
// that name as Host. The port is not checked, because a tunnel may change it.
func localHostsOnly(listenAddress string, next http.Handler) http.Handler {
	configured := hostName(listenAddress)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := hostName(r.Host)
		address, err := netip.ParseAddr(host)
		if host == "localhost" || host == configured || (err == nil && address.IsLoopback()) {
			next.ServeHTTP(w, r)
			return
		}
		writeError(w, http.StatusForbidden, ipc.Forbidden,
			"this server listens on loopback and refuses other Host headers: ask for localhost or 127.0.0.1")
	})
}

func hostName(hostAndPort string) string {
	return strings.ToLower((&url.URL{Host: hostAndPort}).Hostname())
}

// requireToken takes the token as a bearer token or as a Basic password. Basic makes a browser
// ask for it, and keeps it out of URLs, history and the page's scripts.
func requireToken(token string, next http.Handler) http.Handler {
	if token == "" {
		return next
	}
	// Digests have one length, so the comparison's time says nothing of the token's.
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got := sha256.Sum256([]byte(offeredToken(r)))
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="raftsidecar: any user name, and the token as the password", charset="UTF-8"`)
		writeError(w, http.StatusUnauthorized, ipc.Forbidden,
			"send the content of http.token_file as \"Authorization: Bearer TOKEN\", or as the password with any user name")
	})
}

func offeredToken(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
