package starttls

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

const hello = "\x16\x03\x01"

// The LDAP messages are spelled out, so that they do not depend on the encoder under test.
const (
	startTLSRequest     = "\x30\x1d\x02\x01\x01\x77\x18\x80\x16" + oidStartTLS
	longStartTLSRequest = "\x30\x84\x00\x00\x00\x21\x02\x01\x01\x77\x84\x00\x00\x00\x18\x80\x16" + oidStartTLS
	startTLSResponse    = "\x30\x24\x02\x01\x01\x78\x1f\x0a\x01\x00\x04\x00\x04\x00\x8a\x16" + oidStartTLS
	anonymousBind       = "\x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00"
)

func bindResponse(code string) string {
	return "\x30\x0c\x02\x01\x01\x61\x07\x0a\x01" + code + "\x04\x00\x04\x00"
}

type outcome struct {
	reply, left string
	state       State
	err         error
}

// serve gives a server its input in pieces of the given size.
func serve(p *Protocol, input string, piece int) (o outcome) {
	s := Server{Protocol: p, Hostname: "mail.test"}
	var pending []byte
	for arrived := range slices.Chunk([]byte(input), piece) {
		pending = append(pending, arrived...)
		if s.State() == Secure || s.State() == Ended {
			continue
		}
		consumed, reply, err := s.Receive(pending)
		pending, o.reply, o.err = pending[consumed:], o.reply+reply, err
	}
	o.left, o.state = string(pending), s.State()
	return o
}

func TestAServerAnswersWhatMayComeBeforeTLSAndRefusesTheRest(t *testing.T) {
	for _, test := range []struct {
		protocol     *Protocol
		input, reply string
		state        State
	}{
		{SMTP, "ehlo a\nNoop\r\nSTARTTLS \r\n", "250-mail.test\r\n250 STARTTLS\r\n250 2.0.0 OK\r\n220 ", Agreed},
		{SMTP, "AUTH PLAIN AGEAYg==\r\n", "530 ", Talking},
		{SMTP, "MAIL FROM:<a@b>\r\n", "530 ", Talking},
		{SMTP, "ſTARTTLS\r\n", "530 ", Talking},
		{SMTP, "STARTTLS now\r\n", "501 ", Talking},
		{SMTP, "QUIT\r\nSTARTTLS\r\n", "221 ", Ended},
		{SMTP, "STARTTLS\r\n" + hello, "220 ", Secure},
		{IMAP, "a.1 capability\r\n", "* CAPABILITY IMAP4rev1 STARTTLS LOGINDISABLED\r\na.1 OK ", Talking},
		{IMAP, "a LOGIN user {6}\r\n", "a NO [PRIVACYREQUIRED] ", Talking},
		{IMAP, "a AUTHENTICATE PLAIN\r\n", "a NO [PRIVACYREQUIRED] ", Talking},
		{IMAP, "a SELECT INBOX\r\n", "a BAD ", Talking},
		{IMAP, "a\x1b[2J NOOP\r\n", "* BAD ", Talking},
		{IMAP, "+ STARTTLS\r\n", "* BAD ", Talking},
		{IMAP, "a LOGOUT\r\n", "* BYE Logging out\r\na OK ", Ended},
		{IMAP, "a StartTLS\r\n" + hello, "a OK ", Secure},
		{POP3, "CAPA\r\n", "+OK\r\nSTLS\r\n", Talking},
		{POP3, "USER a\r\n", "-ERR ", Talking},
		{POP3, "quit\r\n", "+OK", Ended},
		{POP3, "stls\r\n" + hello, "+OK ", Secure},
		{LDAP, startTLSRequest + hello, startTLSResponse, Secure},
		{LDAP, longStartTLSRequest, startTLSResponse, Agreed},
		{LDAP, anonymousBind, bindResponse("\x00"), Talking},
		{LDAP, "\x30\x11\x02\x02\x01\x00\x60\x0b\x02\x01\x03\x04\x04cn=a\x80\x00", "\x30\x1f\x02\x02\x01\x00\x61\x19\x0a\x01\x0d", Talking},
		{LDAP, "\x30\x06\x02\x01\x01\x4a\x01a", "\x30\x1e\x02\x01\x01\x6b\x19\x0a\x01\x0d", Talking},
		{LDAP, "\x30\x05\x02\x01\x02\x42\x00", "", Ended},
	} {
		for _, piece := range []int{1, len(test.input)} {
			got := serve(test.protocol, test.input, piece)
			if !strings.HasPrefix(got.reply, test.reply) || got.state != test.state || got.err != nil {
				t.Errorf("%s: %q in pieces of %d gives %#v", test.protocol.Name, test.input, piece, got)
			}
		}
	}
}

func TestAServerEndsAClientThatBreaksTheRules(t *testing.T) {
	for _, test := range []struct {
		protocol   *Protocol
		input, end string
		err        error
	}{
		{SMTP, "STARTTLS\r\nMAIL FROM:<a@b>\r\n", "start TLS\r\n", errClearText},
		{IMAP, "a STARTTLS\r\nb LOGIN a b\r\n", "negotiation now\r\n", errClearText},
		{POP3, "STLS\r\n\n", "negotiation\r\n", errClearText},
		{LDAP, startTLSRequest + anonymousBind, startTLSResponse, errClearText},
		{SMTP, strings.Repeat("NOOP\r\n", MaxCommands+1), "421 4.7.0 Closing: over 20 commands came before TLS\r\n", errTooMany},
		{POP3, strings.Repeat("a", MaxCommand) + "\n", "-ERR Closing: a command is over 4096 bytes long\r\n", ErrTooLong},
		{IMAP, hello, "handler alone\r\n", errEarlyTLS},
		{LDAP, "GET / HTTP/1.1\r\n", oidDisconnection, errNotLDAP},
		{LDAP, "\x30\x80\x02\x01\x01", oidDisconnection, errNotLDAP},
		{LDAP, "\x30\x88" + strings.Repeat("\xff", MaxCommand), oidDisconnection, ErrTooLong},
	} {
		for _, piece := range []int{1, len(test.input)} {
			got := serve(test.protocol, test.input, piece)
			if !strings.HasSuffix(got.reply, test.end) || got.state != Ended || !errors.Is(got.err, test.err) {
				t.Errorf("%s: %.40q in pieces of %d gives %#v", test.protocol.Name, test.input, piece, got)
			}
		}
	}
}

// converse gives an exchange its input in pieces of the given size.
func converse(e exchange.Exchange, input string, piece int) (sent string, done bool, err error) {
	sent = e.Begin()
	var pending []byte
	for arrived := range slices.Chunk([]byte(input), piece) {
		pending = append(pending, arrived...)
		consumed, send, err := e.Receive(pending)
		pending, sent = pending[consumed:], sent+send
		if err != nil {
			return sent, false, err
		}
	}
	return sent, e.Done(), nil
}

func opening(p *Protocol) exchange.Exchange { return slices.Concat(p.Greeting, p.Request) }

func TestAClientFollowsRepliesOfAnyNumberOfLines(t *testing.T) {
	for _, test := range []struct {
		steps       exchange.Exchange
		input, sent string
	}{
		{opening(SMTP), "220-a\r\n220-\r\n220\r\n250-a\n250 STARTTLS\n220 go\r\n", "EHLO localhost\r\nSTARTTLS\r\n"},
		{opening(IMAP), "* ok hi\r\n* OK [ALERT] soon\r\ntls OK go\r\n", "tls STARTTLS\r\n"},
		{opening(POP3), "+OK\r\n+OK go\r\n", "STLS\r\n"},
		{opening(LDAP), startTLSResponse, startTLSRequest},
		{opening(LDAP), "\x30\x84\x00\x00\x00\x10\x02\x01\x01\x78\x84\x00\x00\x00\x07\x0a\x01\x00\x04\x00\x04\x00", startTLSRequest},
		{opening(Postgres), "S", "\x00\x00\x00\x08\x04\xd2\x16\x2f"},
		{IMAP.Check, "* PREAUTH hi\r\n", ""},
		{LDAP.Check, bindResponse("\x00"), anonymousBind},
		{LDAP.Check, bindResponse("\x30"), anonymousBind}, // inappropriateAuthentication
	} {
		for _, piece := range []int{1, len(test.input)} {
			if sent, done, err := converse(test.steps, test.input, piece); sent != test.sent || !done {
				t.Errorf("%q in pieces of %d: sent %q, done %v, error %v", test.input, piece, sent, done, err)
			}
		}
	}
}

func TestAClientSaysWhichReplyRefused(t *testing.T) {
	for _, test := range []struct {
		steps       exchange.Exchange
		input, want string
	}{
		{opening(SMTP), "554 go away\r\n", `the greeting is "554 go away"`},
		{opening(SMTP), "220-wait\r\n421 busy\r\n", `the greeting is "421 busy"`},
		{opening(SMTP), "2200\r\n", `the greeting is "2200"`},
		{opening(SMTP), "220 a\r\n250 a\r\n454 no\x1b\r\n", `the reply to STARTTLS is "454 no\x1b"`},
		{opening(SMTP), "220 a\r\n250 a\r\n220 go\r\n250 AUTH\r\n", "the reply to STARTTLS is followed by bytes in the clear"},
		{opening(SMTP), strings.Repeat("220-a\r\n", 3000), "the greeting is over 16384 bytes long"},
		{opening(IMAP), "* PREAUTH hi\r\n", `the greeting is "* PREAUTH hi"`},
		{opening(IMAP), "* OK\r\n* BYE\r\n", `the reply to STARTTLS is "* BYE"`},
		{opening(IMAP), "* OK\r\ntls BAD\r\n", `the reply to STARTTLS is "tls BAD"`},
		{opening(IMAP), "* OK\r\ntls OK\r\n* OK\r\n", "in the clear"},
		{opening(POP3), "-ERR full\r\n", `the greeting is "-ERR full"`},
		{opening(POP3), "+OK\r\n+OK\r\n+OK\r\n", "in the clear"},
		{opening(LDAP), startTLSResponse + "\x30", "in the clear"},
		{opening(LDAP), LDAP.TryLater, `has the result code 52, "no server`},
		{opening(Postgres), "N", "does not offer TLS"},
		{opening(Postgres), "SZ", "in the clear"},
		{LDAP.Check, bindResponse("\x33"), "result code 51"},
		{LDAP.Check, "SSH-2.0", `is "SSH-2.0"`},
	} {
		if _, _, err := converse(test.steps, test.input, len(test.input)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.60q gives %v, want %s", test.input, err, test.want)
		}
	}
}

func TestAnIMAPGreetingLosesWhatItSaidInTheClearAboutTheServer(t *testing.T) {
	for greeting, want := range map[string]string{
		"* OK [CAPABILITY IMAP4rev1 STARTTLS LOGINDISABLED] ready\r\n": "* OK ready\r\n",
		"* ok [a] [ALERT] call us\r\n":                                 "* OK call us\r\n",
		"* OK ready [1]\r\n":                                           "* OK ready [1]\r\n",
	} {
		if got := string(IMAP.GreetingInTLS([]byte(greeting))); got != want {
			t.Errorf("%q becomes %q", greeting, got)
		}
	}
}

// fuzz checks both sides of a protocol: how the input is split changes nothing, and only a handshake is passed on.
func fuzz(f *testing.F, p *Protocol, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed, uint8(0))
	}
	f.Fuzz(func(t *testing.T, input string, size uint8) {
		whole, piece := len(input)+1, int(size)+1
		if p.answer != nil {
			got := serve(p, input, whole)
			if split := serve(p, input, piece); split != got {
				t.Errorf("whole it gives %#v, and in pieces %#v", got, split)
			}
			if got.state == Secure && got.left[0] != hello[0] {
				t.Errorf("%q is passed on as TLS", got.left)
			}
		}
		for _, steps := range []exchange.Exchange{opening(p), p.Check} {
			sent, done, err := converse(steps, input, whole)
			sentSplit, doneSplit, _ := converse(steps, input, piece)
			trailing := err != nil && strings.HasSuffix(err.Error(), "in the clear") // in pieces, the handshake gets those bytes
			if sent != sentSplit || done != doneSplit && !trailing {
				t.Errorf("whole it sends %q and is done: %v; in pieces %q and %v", sent, done, sentSplit, doneSplit)
			}
		}
	})
}

func FuzzSMTP(f *testing.F) {
	fuzz(f, SMTP, "EHLO a\r\nSTARTTLS\r\n"+hello, "220-a\r\n220 b\r\n250 a\r\n220 go\r\n")
}

func FuzzIMAP(f *testing.F) {
	fuzz(f, IMAP, "a CAPABILITY\r\nb STARTTLS\r\n"+hello, "* OK [CAPABILITY a] b\r\n* a\r\ntls OK go\r\n")
}

func FuzzPOP3(f *testing.F) { fuzz(f, POP3, "CAPA\r\nSTLS\r\n"+hello, "+OK a\r\n+OK go\r\n") }

func FuzzLDAP(f *testing.F) {
	fuzz(f, LDAP, anonymousBind+longStartTLSRequest+hello, startTLSResponse, bindResponse("\x00"))
}

func FuzzPostgres(f *testing.F) { fuzz(f, Postgres, "S", "N", "E\x00") }
