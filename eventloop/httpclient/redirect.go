package httpclient

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// crossOriginFields are those that follow a redirect to another origin. Any other might be a credential.
var crossOriginFields = []string{
	"accept", "accept-encoding", "accept-language", "cache-control", "connection",
	"content-encoding", "content-language", "content-type", "range", "user-agent",
}

// redirect turns the exchange's message into the one that h asks for, if that is to be followed.
func (x *exchange) redirect(h *head) bool {
	old := &x.message
	method, isRedirect := methodAfter(h.status, old.method)
	if !isRedirect || x.request.MaxRedirects <= 0 {
		return false
	}
	location, origin := resolve(old.url, h.header.Get("Location"))
	sameOrigin := origin == old.site.Origin
	if location == nil || !sameOrigin && x.request.SameOrigin {
		return false
	}

	next := Request{Method: method, URL: location.String(), Gzip: x.request.Gzip}
	keepsBody := method == old.method && h.status != http.StatusSeeOther
	if keepsBody {
		next.Body = old.wire[old.bodyStart:]
	}
	for name, value := range Header(old.wire[old.fieldsStart:old.fieldsEnd]).All() {
		lower := strings.ToLower(name)
		if (sameOrigin || slices.Contains(crossOriginFields, lower)) && (keepsBody || !strings.HasPrefix(lower, "content-")) {
			next.Header = append(next.Header, Field{name, value})
		}
	}

	var m message
	if m.compose(x.client, &next) != nil {
		return false
	}
	x.message = m
	x.request.MaxRedirects--
	return true
}

// methodAfter returns the method with which a redirect is followed (RFC 9110, 15.4).
func methodAfter(status int, method string) (next string, isRedirect bool) {
	switch status {
	case http.StatusMovedPermanently, http.StatusFound:
		if method == "POST" {
			return "GET", true
		}
	case http.StatusSeeOther:
		if method != "HEAD" {
			return "GET", true
		}
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
	default:
		return "", false
	}
	return method, true
}

// resolve returns where a Location leads, or nil. The user and password of base go along only within its origin.
func resolve(base, location string) (*url.URL, Origin) {
	from, err := parseURL(base)
	if err != nil || location == "" {
		return nil, Origin{}
	}
	to, err := parseURL(location)
	if err != nil {
		return nil, Origin{}
	}
	to = from.ResolveReference(to)
	origin, ok := originOf(to)
	if !ok {
		return nil, Origin{}
	}
	to.User = nil
	if before, _ := originOf(from); before == origin {
		to.User = from.User
	}
	return to, origin
}

var notInPath = regexp.MustCompile(`[^\w%!$&'()*+,./:;=@[\]~-]`)

// parseURL keeps a path's escapes. Package url drops them from one that lacks any, which turns %2F into a slash.
func parseURL(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err == nil {
		parsed.RawPath = notInPath.ReplaceAllStringFunc(parsed.RawPath, url.PathEscape)
	}
	return parsed, err
}

func originOf(address *url.URL) (Origin, bool) {
	s, err := parseSite((&url.URL{Scheme: address.Scheme, Host: address.Host}).String())
	if err != nil {
		return Origin{}, false
	}
	return s.Origin, true
}
