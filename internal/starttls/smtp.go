package starttls

import (
	"bytes"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

var smtpGreeting = exchange.Exchange{{Awaits: "the greeting", Reply: smtpReply("220")}}

// SMTP is that of RFC 5321 and RFC 3207.
var SMTP = &Protocol{
	Name:     "smtp",
	Greeting: smtpGreeting,
	Request: exchange.Exchange{
		// The server forgets this name when TLS begins.
		{Awaits: "the reply to EHLO", Send: "EHLO localhost\r\n", Reply: smtpReply("250")},
		{Awaits: "the reply to STARTTLS", Send: "STARTTLS\r\n", Reply: smtpReply("220"), BeforeTLS: true},
	},
	Check:    smtpGreeting,
	Goodbye:  "QUIT\r\n",
	TryLater: "421 4.3.2 No server is available; try again later\r\n",

	greet:  func(hostname string) string { return "220 " + hostname + " ESMTP\r\n" },
	answer: byLine(answerSMTP),
	abort:  func(reason string) string { return "421 4.7.0 Closing: " + reason + "\r\n" },
}

func answerSMTP(hostname, line string) (string, State) {
	verb, arguments := cutWord(line)
	switch verb {
	case "EHLO":
		return "250-" + hostname + "\r\n250 STARTTLS\r\n", Talking
	case "HELO":
		return "250 " + hostname + "\r\n", Talking
	case "NOOP":
		return "250 2.0.0 OK\r\n", Talking
	case "QUIT":
		return "221 2.0.0 Bye\r\n", Ended
	case "STARTTLS":
		if arguments != "" {
			return "501 5.5.4 STARTTLS takes no parameters\r\n", Talking
		}
		return "220 2.0.0 Ready to start TLS\r\n", Agreed
	}
	return "530 5.7.0 Must issue a STARTTLS command first\r\n", Talking
}

// smtpReply reads a reply with the given code. On all its lines but the last, a hyphen follows the code.
func smtpReply(code string) func([]byte) (int, error) {
	return func(in []byte) (size int, err error) {
		for line := range bytes.Lines(in) {
			if !bytes.HasSuffix(line, []byte("\n")) {
				break
			}
			size += len(line)
			text, hasCode := bytes.CutPrefix(line, []byte(code))
			switch {
			case !hasCode || bytes.IndexByte([]byte("- \r\n"), text[0]) < 0:
				return 0, unexpectedLine(line)
			case text[0] != '-':
				return size, nil
			}
		}
		return 0, nil
	}
}
