package httpclient

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const (
	defaultTimeout      = 20 * time.Second
	defaultMaxBody      = 100 << 20
	defaultMaxRedirects = 5
)

// A Request says what to fetch. Only its URL is needed.
type Request struct {
	// Method defaults to GET.
	Method string

	// URL is absolute. A user and password in it are sent as basic authentication.
	URL string

	// Header is sent in order. Host and User-Agent are added unless they are here.
	// Content-Length and Transfer-Encoding are the client's to set.
	Header []Field

	Body []byte

	// Timeout bounds it all: the queue, DNS, connecting, TLS, redirects and the body. The default is 20 s.
	Timeout time.Duration

	// MaxBody bounds the response's body, both before and after gzip. The default is 100 MiB.
	MaxBody int64

	// MaxRedirects is how many redirects are followed: 5 by default, and none if it
	// is negative. A redirect that is not followed is the response.
	MaxRedirects int

	// SameOrigin follows only those redirects that keep the scheme, host and port.
	SameOrigin bool

	// Gzip asks for a compressed body, and undoes the compression.
	Gzip bool

	// OnTimeout, if set, is called when the time is up, and returns how much longer to wait, if at all.
	// It is told how long the request has spent in the queue.
	OnTimeout func(queued time.Duration) time.Duration

	// OnStatus, if set, is told the response's status, which the result lacks if the body then fails.
	OnStatus func(status int)

	// OnBody, if set, is given the body piece by piece, and the Response's Body stays
	// empty. A piece is valid until OnBody returns.
	//
	// To hold back the next piece, return a Future, such as [eventloop.Stream.Drain]'s;
	// otherwise, nil. Until it is done, the request counts towards neither its Timeout
	// nor the client's MaxActive. If it fails, so does the request.
	OnBody func(response *Response, piece []byte) *eventloop.Future[struct{}]
}

// A Field is one line of a request's header.
type Field struct{ Name, Value string }

// Validate returns the [ErrBadRequest] with which Fetch would fail, if any.
func (r *Request) Validate() error {
	return new(message).compose(new(Client), r)
}

// A message is a request as it is sent, kept for a retry or a redirect.
type message struct {
	method, url string
	site        *site
	wire        []byte
	// The caller's fields are wire[fieldsStart:fieldsEnd], and the body is wire[bodyStart:].
	fieldsStart, fieldsEnd, bodyStart int
	closes                            bool // it says Connection: close
}

func (m *message) compose(c *Client, r *Request) (err error) {
	m.method, m.url = cmp.Or(r.Method, "GET"), r.URL
	if !httpguts.ValidHeaderFieldName(m.method) || m.method == "CONNECT" {
		return badRequest("the method is %q; write one such as GET or POST", m.method)
	}
	prefix, target := splitURL(r.URL)
	m.site, err = c.site(prefix)
	if err != nil {
		return err
	}
	m.wire = append(append(m.wire[:0], m.method...), ' ')
	m.wire, err = appendTarget(m.wire, target)
	if err != nil {
		return err
	}
	m.wire = append(m.wire, " HTTP/1.1\r\n"...)

	m.addDefault(r, "Host", m.site.host)
	m.addDefault(r, "User-Agent", "ioloop")
	if m.site.authorization != "" {
		m.addDefault(r, "Authorization", m.site.authorization)
	}
	if r.Gzip {
		m.addDefault(r, "Accept-Encoding", "gzip")
	}
	if err := m.addFields(r.Header); err != nil {
		return err
	}
	if len(r.Body) > 0 || m.method == "POST" || m.method == "PUT" || m.method == "PATCH" {
		m.wire = strconv.AppendInt(append(m.wire, "Content-Length: "...), int64(len(r.Body)), 10)
		m.wire = append(m.wire, "\r\n"...)
	}
	m.wire = append(m.wire, "\r\n"...)
	m.bodyStart = len(m.wire)
	m.wire = append(m.wire, r.Body...)
	return nil
}

func (m *message) addFields(fields []Field) error {
	m.fieldsStart = len(m.wire)
	hasHost := false
	for _, field := range fields {
		switch {
		case !httpguts.ValidHeaderFieldName(field.Name):
			return badRequest("%q is not a header's name; leave out any colon or space", field.Name)
		case !httpguts.ValidHeaderFieldValue(field.Value):
			return badRequest("the value of the header %s has a control character", field.Name)
		case sameName(field.Name, "Content-Length"), sameName(field.Name, "Transfer-Encoding"):
			return badRequest("the header %s follows from the body; leave it out", field.Name)
		case sameName(field.Name, "Host"):
			if hasHost || field.Value == "" || !httpguts.ValidHostHeader(field.Value) {
				return badRequest("the header Host is %q; give it once, as a host and perhaps a port", field.Value)
			}
			hasHost = true
		case sameName(field.Name, "Connection"):
			m.closes = m.closes || hasToken(field.Value, "close")
		}
		m.add(field.Name, field.Value)
	}
	m.fieldsEnd = len(m.wire)
	return nil
}

func (m *message) addDefault(r *Request, name, value string) {
	for _, field := range r.Header {
		if sameName(field.Name, name) {
			return
		}
	}
	m.add(name, value)
}

func (m *message) add(name, value string) {
	m.wire = append(append(append(append(m.wire, name...), ": "...), value...), "\r\n"...)
}

// idempotent reports whether sending the message twice does no more than sending it once (RFC 9110, 9.2.2).
func (m *message) idempotent() bool {
	switch m.method {
	case "GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE":
		return true
	}
	return false
}

func sameName(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

func hasToken(list, token string) bool {
	return httpguts.HeaderValuesContainsToken([]string{list}, token)
}
