// Package starttls has what SMTP, IMAP, POP3, LDAP and PostgreSQL say before TLS begins:
// the server's part, the client's part, and a health check. It does no I/O.
package starttls

import (
	"bytes"
	"slices"
	"strings"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

// A Protocol is one that begins in the clear, and in which the client then asks for TLS.
type Protocol struct {
	// Name is the one that a config uses.
	Name string

	// Greeting reads the server's greeting. It is empty if the client speaks first.
	Greeting exchange.Exchange

	// Request follows the greeting, and asks for TLS.
	Request exchange.Exchange

	// Check shows that a server works. It includes the greeting.
	Check exchange.Exchange

	// Goodbye ends a connection politely after Check.
	Goodbye string

	// TryLater tells a client that there is no server for it now.
	TryLater string

	// cleanGreeting, if set, removes from a greeting what no longer holds once TLS has begun.
	cleanGreeting func(greeting []byte) []byte

	// The server's part. Only a host name and a client's own tag or ID are put into its texts.
	greet  func(hostname string) string
	answer func(hostname string, in []byte) answer
	abort  func(reason string) string
}

// Names are those that [Named] knows.
func Names() []string { return []string{SMTP.Name, IMAP.Name, POP3.Name, LDAP.Name} }

// Named returns SMTP, IMAP, POP3 or LDAP by its name in any letter case, or nil.
func Named(name string) *Protocol {
	for _, p := range []*Protocol{SMTP, IMAP, POP3, LDAP} {
		if strings.EqualFold(name, p.Name) {
			return p
		}
	}
	return nil
}

// GreetingInTLS returns a copy of a greeting that came in the clear, for a client that sees only what follows the handshake.
func (p *Protocol) GreetingInTLS(greeting []byte) []byte {
	if p.cleanGreeting != nil {
		return p.cleanGreeting(greeting)
	}
	return slices.Clone(greeting)
}

// cutLine returns the first line without its end, and its size with it. The size is 0 if the line is not whole.
func cutLine(in []byte) (line string, size int) {
	end := bytes.IndexByte(in, '\n')
	if end < 0 {
		return "", 0
	}
	return strings.TrimSuffix(string(in[:end]), "\r"), end + 1
}

// cutWord returns the first word in upper case, and the rest.
func cutWord(line string) (word, rest string) {
	word, rest, _ = strings.Cut(strings.Trim(line, " \t"), " ")
	upper := []byte(word)
	for i, b := range upper { // strings.ToUpper would also make an S of ſ
		if 'a' <= b && b <= 'z' {
			upper[i] -= 'a' - 'A'
		}
	}
	return string(upper), strings.TrimLeft(rest, " ")
}

func unexpectedLine(line []byte) error { return exchange.Unexpected(bytes.TrimRight(line, "\r\n")) }

// lineReply reads a reply of one line that begins with one of the given texts, in any letter case, and then has a space or ends.
func lineReply(starts ...string) func([]byte) (int, error) {
	return func(in []byte) (int, error) {
		line, size := cutLine(in)
		if size == 0 || slices.ContainsFunc(starts, func(start string) bool { return beginsWith(line, start) }) {
			return size, nil
		}
		return 0, unexpectedLine(in[:size])
	}
}

func beginsWith(line, words string) bool {
	n := len(words)
	return len(line) >= n && strings.EqualFold(line[:n], words) && (len(line) == n || line[n] == ' ')
}
