package page

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// forwardingHeaders are those by which a proxy shows that it speaks for somebody else.
var forwardingHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

var (
	errNotAllowed = errors.New("this client is not in ioloop_status's allow")

	// With these the address that Caddy knows is a proxy's, and says nothing about the client.
	errOwnProxy = errors.New("this request came through ioloop's proxy, which hides its client; " +
		"connect directly, or pass the address on with proxy_protocol")
	errUntrustedProxy = errors.New("this request came through a proxy that is not trusted; name it in Caddy's trusted_proxies")
	errUnnamedClient  = errors.New("this request's proxy does not name the client in a header of Caddy's client_ip_headers, " +
		"or trusted_proxies_strict takes that client for another proxy")

	// Only the process in charge knows of all the others, whose proxy a request may have come through.
	errUpgrade = errors.New("an upgrade is under way")
)

// checkAddress goes by the address that Caddy takes for the client's. A Unix socket's clients have none, and its file guards it.
func (p *Page) checkAddress(r *http.Request) error {
	client, err := clientOf(r)
	_, isUnix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	if err == nil && p.allowed.Contains(client) || err != nil && isUnix {
		return nil
	}
	return errNotAllowed
}

// checkProxies refuses a request whose client is hidden behind a proxy, unless every client is allowed anyway.
func (p *Page) checkProxies(r *http.Request) error {
	if p.allowed.IsEverything() {
		return nil
	}
	if handover.Of(p.root).Phase() != handover.InCharge {
		return errUpgrade
	}
	if slices.ContainsFunc(peersOf(r), p.process.Dialled) {
		return errOwnProxy
	}
	has := func(header string) bool { return len(r.Header.Values(header)) > 0 }
	site := r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool)
	switch {
	case !slices.ContainsFunc(site.ClientIPHeaders, has) && !slices.ContainsFunc(forwardingHeaders, has):
		return nil
	case !trusted:
		return errUntrustedProxy
	case !namesClient(r, site.ClientIPHeaders):
		return errUnnamedClient
	}
	return nil
}

// namesClient reports whether the address that Caddy takes for the client's is in one of the headers.
// Caddy takes the proxy's own when it finds none there that it will use.
func namesClient(r *http.Request, headers []string) bool {
	client, err := clientOf(r)
	if err != nil {
		return false
	}
	for _, header := range headers {
		for part := range strings.SplitSeq(strings.Join(r.Header.Values(header), ","), ",") {
			host, _, err := net.SplitHostPort(part)
			if err != nil {
				host = part
			}
			named, _ := netip.ParseAddr(strings.TrimSpace(host))
			if named.WithZone("") == client {
				return true
			}
		}
	}
	return false
}

func clientOf(r *http.Request) (netip.Addr, error) {
	text, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	return netip.ParseAddr(text)
}

// refuse says why, which Caddy would tell only to its log.
func refuse(w http.ResponseWriter, r *http.Request, why error) {
	if r.ProtoMajor < 3 { // HTTP/3 forbids the header
		w.Header().Set("Connection", "close") // so that no later request waits here while its loop gets stuck
	}
	status := http.StatusForbidden
	if errors.Is(why, errUpgrade) {
		status = http.StatusServiceUnavailable
	}
	http.Error(w, why.Error(), status)
}
