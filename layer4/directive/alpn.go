package directive

import (
	"fmt"
	"slices"
	"strings"
)

var (
	lowerCaseProtocols = []string{
		"h2", "h3", "http/1.0", "http/1.1", "acme-tls/1", "imap", "pop3", "smtp", "mqtt", "postgresql", "dot", "ftp", "irc", "xmpp-client", "xmpp-server",
	}
	// misnamedProtocols has what clients offer, by the names that people know protocols by.
	misnamedProtocols = map[string]string{
		"http2": "h2", "http/2": "h2", "http/2.0": "h2", "http3": "h3", "http/3": "h3",
		"h1": "http/1.1", "http": "http/1.1", "https": "http/1.1", "http1": "http/1.1", "http1.1": "http/1.1", "http/1": "http/1.1",
		"postgres": "postgresql", "acme-tls": "acme-tls/1",
	}
)

// ALPN reads the name of a TLS application protocol, which peers compare byte by byte.
// It corrects the letter case of a well-known one, and refuses the usual misspellings.
func ALPN(text string) (string, error) {
	switch lower := strings.ToLower(text); {
	case slices.Contains(lowerCaseProtocols, lower):
		return lower, nil
	case misnamedProtocols[lower] != "":
		return "", fmt.Errorf("clients do not call it %s; write %s", text, misnamedProtocols[lower])
	case strings.HasSuffix(text, ";"):
		return "", fmt.Errorf("a line does not end in a semicolon; write %s", strings.TrimSuffix(text, ";"))
	}
	return text, nil
}
