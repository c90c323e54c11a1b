package netaddr

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"
)

var (
	schemePrefix = regexp.MustCompile(`(?i)^([a-z][a-z0-9+]*):/`)
	schemePorts  = map[string]string{"http": "80", "https": "443", "ssh": "22", "redis": "6379", "postgres": "5432", "postgresql": "5432"}
)

// checkNotation gives Caddy's spelling of an address that is written as other programs take it.
func checkNotation(text string) error {
	if scheme := schemePrefix.FindStringSubmatch(text); scheme != nil {
		return schemeAdvice(strings.ToLower(scheme[1]), strings.TrimLeft(text[len(scheme[0]):], "/"))
	}
	switch {
	case strings.HasPrefix(strings.ToLower(text), "unix"):
	case strings.HasPrefix(text, "*:"):
		return fmt.Errorf("%q has a * for its host; for all of this machine's addresses, write %s", text, text[1:])
	case strings.ContainsAny(text, ",;"):
		words := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ';' || r == ' ' })
		return fmt.Errorf("%q has a comma or a semicolon; write each address by itself: %s", text, strings.Join(words, " "))
	}
	return nil
}

// schemeAdvice leaves out the URL itself, which may hold a password.
func schemeAdvice(scheme, rest string) error {
	address := "127.0.0.1:9000"
	if parsed, err := url.Parse("//" + rest); err == nil {
		address = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), schemePorts[scheme], "9000"))
	}
	switch scheme {
	case "unix":
		address = "unix//" + rest
	case "tcp4", "tcp6", "udp", "udp4", "udp6":
		address = scheme + "/" + address
	case "https", "tls", "ssl":
		address += ", and add tls if ioloop is to speak TLS itself"
	}
	return fmt.Errorf("an address has no scheme such as %s://; write %s", scheme, address)
}
