package proxywire

import (
	"slices"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/exchange"
)

type outcome struct {
	sent, left string
	done       bool
	failed     bool
}

// converse gives an exchange its input in pieces of the given size.
func converse(e exchange.Exchange, input string, piece int) outcome {
	sent := e.Begin()
	var pending []byte
	for arrived := range slices.Chunk([]byte(input), piece) {
		pending = append(pending, arrived...)
		consumed, send, err := e.Receive(pending)
		pending, sent = pending[consumed:], sent+send
		if err != nil {
			return outcome{sent: sent, failed: true}
		}
	}
	return outcome{sent: sent, left: string(pending), done: e.Done()}
}

const bound = "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00"

func TestAProxysAnswerEndsWhereTheServersBytesBegin(t *testing.T) {
	const connect = "CONNECT [::1]:80 HTTP/1.1\r\nHost: [::1]:80\r\n"
	for _, test := range []struct {
		steps        exchange.Exchange
		answer, sent string
	}{
		{SOCKS5("a.test", 80, "", ""), "\x05\x00" + bound, "\x05\x01\x00\x05\x01\x00\x03\x06a.test\x00\x50"},
		{SOCKS5("192.0.2.1", 256, "u", "pw"), "\x05\x02\x01\x00\x05\x00\x00\x03\x01a\x00\x00", "\x05\x02\x00\x02\x01\x01u\x02pw\x05\x01\x00\x01\xc0\x00\x02\x01\x01\x00"},
		{SOCKS5("::", 1, "u", "pw"), "\x05\x00\x05\x00\x00\x04" + strings.Repeat("\x00", 18), "\x05\x02\x00\x02\x05\x01\x00\x04" + strings.Repeat("\x00", 17) + "\x01"},
		{Connect("[::1]:80", "", ""), "HTTP/1.0 200\n\n", connect + "\r\n"},
		{Connect("[::1]:80", "u", "pw"), "HTTP/1.1 100 Wait\r\n\r\nHTTP/1.1 204 OK\r\nContent-Length: 2\r\n\r\n", connect + "Proxy-Authorization: Basic dTpwdw==\r\n\r\n"},
	} {
		for _, piece := range []int{1, 1000} {
			if got := converse(test.steps, test.answer+"hi", piece); got != (outcome{sent: test.sent, left: "hi", done: true}) {
				t.Errorf("%q in pieces of %d gives %#v", test.answer, piece, got)
			}
		}
	}
}

func fuzz(f *testing.F, steps func() exchange.Exchange, refusals ...string) {
	for _, refusal := range refusals {
		if !converse(steps(), refusal, 1).failed {
			f.Errorf("%q is not taken as a refusal", refusal)
		}
		f.Add(refusal, uint8(0))
	}
	f.Fuzz(func(t *testing.T, input string, size uint8) {
		if whole, split := converse(steps(), input, len(input)+1), converse(steps(), input, int(size)+1); whole != split {
			t.Errorf("whole it gives %#v, and in pieces %#v", whole, split)
		}
	})
}

func FuzzSOCKS5(f *testing.F) {
	f.Add("\x05\x02\x01\x00"+bound, uint8(2))
	fuzz(f, func() exchange.Exchange { return SOCKS5("a.test", 1, "u", "pw") }, "HTTP", "\x05\xff", "\x05\x02\x01\x01", "\x05\x00\x05\x05", "\x05\x00\x05\x00\x00\x09\x00")
}

func FuzzConnect(f *testing.F) {
	f.Add("HTTP/1.1 100\r\n\r\nHTTP/1.1 200 OK\r\nA: b\r\n\r\nhi", uint8(2))
	fuzz(f, func() exchange.Exchange { return Connect("a.test:1", "", "") }, "HTTP/1.1 403 No\r\n", "HTTP/1.1 2000\r\n", "SSH-2.0\n")
}
