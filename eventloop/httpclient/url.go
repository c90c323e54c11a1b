package httpclient

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// An Origin is where a connection goes.
type Origin struct {
	// Address is the host, in lower case, and the port.
	Address string
	// Secure is set for https.
	Secure bool
}

// A site is the part of a URL before its path, parsed.
type site struct {
	Origin
	prefix        string // as it was written
	host          string // for the Host field
	authorization string // from the URL's user and password
}

// splitURL cuts a URL before its path, and drops its fragment.
func splitURL(address string) (prefix, target string) {
	address, _, _ = strings.Cut(address, "#")
	_, rest, _ := strings.Cut(address, "://")
	for i := range len(rest) {
		if rest[i] == '/' || rest[i] == '?' {
			return address[:len(address)-len(rest)+i], rest[i:]
		}
	}
	return address, ""
}

// site parses a prefix, unless it is the last request's, as most are.
func (c *Client) site(prefix string) (*site, error) {
	if c.lastSite == nil || c.lastSite.prefix != prefix {
		parsed, err := parseSite(prefix)
		if err != nil {
			return nil, err
		}
		c.lastSite = parsed
	}
	return c.lastSite, nil
}

func parseSite(prefix string) (*site, error) {
	parsed, err := url.Parse(prefix)
	if err != nil {
		// The error around this one quotes the URL, password and all.
		return nil, badRequest("the URL is malformed: %v", errors.Unwrap(err))
	}
	s := &site{prefix: prefix}
	defaultPort := "80"
	if parsed.Scheme == "https" {
		s.Secure, defaultPort = true, "443"
	} else if parsed.Scheme != "http" {
		return nil, badRequest("the URL must start with http:// or https://")
	}

	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), defaultPort), 10, 16)
	if err != nil || port == 0 {
		return nil, badRequest("the URL's port is %s; write a number from 1 to 65535", parsed.Port())
	}
	s.host, err = httpguts.PunycodeHostPort(strings.ToLower(parsed.Host))
	if err != nil || parsed.Hostname() == "" || !httpguts.ValidHostHeader(s.host) {
		return nil, badRequest("the URL needs a host name or an address, and has %q", parsed.Host)
	}
	s.Address = net.JoinHostPort((&url.URL{Host: s.host}).Hostname(), strconv.FormatUint(port, 10))

	if user := parsed.User; user != nil {
		password, _ := user.Password()
		s.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
	}
	return s, nil
}

// appendTarget appends a path and query, and escapes the bytes that a request line cannot carry.
func appendTarget(wire []byte, target string) ([]byte, error) {
	if !strings.HasPrefix(target, "/") {
		wire = append(wire, '/')
	}
	for i := range len(target) {
		switch b := target[i]; {
		case b < ' ' || b == 0x7f:
			return wire, badRequest("the URL has a control character")
		case b == ' ' || b > 0x7f:
			wire = fmt.Appendf(wire, "%%%02X", b)
		default:
			wire = append(wire, b)
		}
	}
	return wire, nil
}

func badRequest(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadRequest, fmt.Sprintf(format, args...))
}
