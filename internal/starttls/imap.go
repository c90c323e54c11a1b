package starttls

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

const imapCapabilities = "CAPABILITY IMAP4rev1 STARTTLS LOGINDISABLED"

// IMAP is that of RFC 9051.
var IMAP = &Protocol{
	Name: "imap",
	// After PREAUTH the server would take neither STARTTLS nor the client's login.
	Greeting: exchange.Exchange{{Awaits: "the greeting", Reply: lineReply("* OK")}},
	Request:  exchange.Exchange{{Awaits: "the reply to STARTTLS", Send: "tls STARTTLS\r\n", Reply: imapReply, BeforeTLS: true}},
	Check:    exchange.Exchange{{Awaits: "the greeting", Reply: lineReply("* OK", "* PREAUTH")}},
	Goodbye:  "bye LOGOUT\r\n",
	TryLater: "* BYE [UNAVAILABLE] No server is available; try again later\r\n",

	// The capabilities in a greeting would tell the client that it cannot log in.
	cleanGreeting: func(greeting []byte) []byte { return imapResponseCode.ReplaceAll(greeting, []byte("* OK")) },

	greet:  func(hostname string) string { return "* OK [" + imapCapabilities + "] " + hostname + " ready\r\n" },
	answer: byLine(answerIMAP),
	abort:  func(reason string) string { return "* BYE Closing: " + reason + "\r\n" },
}

var imapResponseCode = regexp.MustCompile(`(?i)^\* OK( *\[[^]\r\n]*]?)+`)

func answerIMAP(_, line string) (string, State) {
	tag, command, _ := strings.Cut(line, " ")
	if tag == "" || strings.ContainsFunc(tag, outsideTag) {
		return "* BAD A command begins with a tag\r\n", Talking
	}
	verb, arguments := cutWord(command)
	switch {
	case verb == "LOGIN", verb == "AUTHENTICATE":
		return tag + " NO [PRIVACYREQUIRED] Must issue a STARTTLS command first\r\n", Talking
	case arguments != "":
	case verb == "CAPABILITY":
		return "* " + imapCapabilities + "\r\n" + tag + " OK Completed\r\n", Talking
	case verb == "NOOP":
		return tag + " OK Completed\r\n", Talking
	case verb == "LOGOUT":
		return "* BYE Logging out\r\n" + tag + " OK Completed\r\n", Ended
	case verb == "STARTTLS":
		return tag + " OK Begin TLS negotiation now\r\n", Agreed
	}
	return tag + " BAD Must issue a STARTTLS command first\r\n", Talking
}

func outsideTag(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`(){%*"\+`, r) }

// imapReply reads the reply to our STARTTLS, with any untagged lines before it.
func imapReply(in []byte) (size int, err error) {
	for line := range bytes.Lines(in) {
		text, whole := cutLine(line)
		size += whole
		switch {
		case whole == 0:
		case beginsWith(text, "tls OK"):
			return size, nil
		case !beginsWith(text, "*") || beginsWith(text, "* BYE"):
			return 0, unexpectedLine(line)
		}
	}
	return 0, nil
}
