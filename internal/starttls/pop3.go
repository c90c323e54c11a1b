package starttls

import "github.com/caddy-ioloop/ioloop/internal/exchange"

var pop3Greeting = exchange.Exchange{{Awaits: "the greeting", Reply: lineReply("+OK")}}

// POP3 is that of RFC 1939 and RFC 2595.
var POP3 = &Protocol{
	Name:     "pop3",
	Greeting: pop3Greeting,
	Request:  exchange.Exchange{{Awaits: "the reply to STLS", Send: "STLS\r\n", Reply: lineReply("+OK"), BeforeTLS: true}},
	Check:    pop3Greeting,
	Goodbye:  "QUIT\r\n",
	TryLater: "-ERR [SYS/TEMP] No server is available; try again later\r\n",

	greet:  func(hostname string) string { return "+OK " + hostname + " ready\r\n" },
	answer: byLine(answerPOP3),
	abort:  func(reason string) string { return "-ERR Closing: " + reason + "\r\n" },
}

func answerPOP3(_, line string) (string, State) {
	verb, arguments := cutWord(line)
	switch verb {
	case "CAPA":
		return "+OK\r\nSTLS\r\nRESP-CODES\r\n.\r\n", Talking
	case "NOOP":
		return "+OK\r\n", Talking
	case "QUIT":
		return "+OK Bye\r\n", Ended
	case "STLS":
		if arguments != "" {
			return "-ERR STLS takes no arguments\r\n", Talking
		}
		return "+OK Begin TLS negotiation\r\n", Agreed
	}
	return "-ERR Must issue an STLS command first\r\n", Talking
}
