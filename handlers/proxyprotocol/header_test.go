package proxyprotocol

import (
	"reflect"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

const (
	v2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	v2IPv4      = "\xc0\x00\x02\x01" + "\xc0\x00\x02\x02" + "\x03\xe8\x01\xbb"
	v6Prefix    = "\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	noAddress   = "invalid AddrPort"
)

var goodHeaders = map[string]struct{ text, remote string }{
	"v1 IPv4":         {"PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n", "192.0.2.1:1000"},
	"v1 IPv6":         {"PROXY TCP6 2001:db8::1 2001:db8::2 1000 443\r\n", "[2001:db8::1]:1000"},
	"v1 mapped":       {"PROXY TCP6 ::ffff:192.0.2.1 2001:db8::2 1000 443\r\n", "192.0.2.1:1000"},
	"v1 unknown":      {"PROXY UNKNOWN\r\n", noAddress},
	"v1 longest":      {"PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n", noAddress},
	"v2 IPv4":         {v2Signature + "\x21\x11\x00\x0c" + v2IPv4, "192.0.2.1:1000"},
	"v2 IPv6":         {v2Signature + "\x21\x21\x00\x24" + v6Prefix + "\x01" + v6Prefix + "\x02\x03\xe8\x01\xbb", "[2001:db8::1]:1000"},
	"v2 extension":    {v2Signature + "\x21\x11\x00\x11" + v2IPv4 + "\x01\x00\x02h2", "192.0.2.1:1000"},
	"v2 local":        {v2Signature + "\x20\x00\x00\x00", noAddress},
	"v2 local, named": {v2Signature + "\x20\x11\x00\x0c" + v2IPv4, noAddress},
	"v2 local, odd":   {v2Signature + "\x20\xff\x00\x01x", noAddress},
	"v2 unspecified":  {v2Signature + "\x21\x00\x00\x00", noAddress},
	"v2 UDP":          {v2Signature + "\x21\x12\x00\x0c" + v2IPv4, noAddress},
	"v2 longest":      {v2Signature + "\x21\x11\x10\x00" + v2IPv4 + "\x04\x0f\xf1" + strings.Repeat("\x00", 4081), "192.0.2.1:1000"},
	"v2 Unix":         {v2Signature + "\x21\x31\x00\xd8" + strings.Repeat("\x00", 216), noAddress},
}

var badHeaders = map[string]string{
	"another protocol":   "G",
	"v1 bare newline":    "PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\n",
	"v1 endless":         "PROXY " + strings.Repeat("x", 101),
	"v1 port":            "PROXY TCP4 192.0.2.1 192.0.2.2 65536 443\r\n",
	"v1 family":          "PROXY TCP4 2001:db8::1 192.0.2.2 1000 443\r\n",
	"v2 version":         v2Signature + "\x31\x11\x00\x0c" + v2IPv4,
	"v2 command":         v2Signature + "\x22\x00\x00\x00",
	"v2 family":          v2Signature + "\x21\x41\x00\x0c" + v2IPv4,
	"v2 a byte too long": v2Signature + "\x21\x11\x10\x01",
	"v2 short":           v2Signature + "\x21\x11\x00\x04abcd",
	"v2 huge, not sent":  v2Signature + "\x21\x11\xff\xff",
}

func TestHeaderGivesItsClientAndLeavesWhatFollows(t *testing.T) {
	for name, want := range goodHeaders {
		got, err := scanHeader([]byte(want.text + "payload\r\n"))
		if err != nil || got.size != len(want.text) || got.remote.String() != want.remote {
			t.Errorf("%s: got %+v and error %v, want %d bytes and %s", name, got, err, len(want.text), want.remote)
		}
	}
}

func TestBadHeaderIsRefusedWithoutWaitingForMore(t *testing.T) {
	for name, text := range badHeaders {
		if got, err := scanHeader([]byte(text)); err == nil {
			t.Errorf("%s: got %+v, want an error", name, got)
		}
	}
}

func TestHandlerPassesOnTheHeadersClientOrClosesHoweverInputIsCut(t *testing.T) {
	server := layer4test.NewServer(t, "proxy_protocol {\nallow 192.0.2.1\n}")
	for _, name := range []string{"v1 IPv6", "v2 IPv6"} {
		got := server.RunEveryCut(goodHeaders[name].text + "payload")
		if remote, _ := got.Expand("{l4.conn.remote_addr}"); got.Rest != "payload" || remote != goodHeaders[name].remote {
			t.Errorf("%s: got %v from %s", name, got, remote)
		}
	}
	for name, text := range badHeaders {
		if got := server.RunEveryCut(text); got.Passed || got.Cause != layer4.CauseBadInput {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

// However the input is cut, the first verdict must be the one on all of it.
func FuzzScanHeader(f *testing.F) {
	for _, good := range goodHeaders {
		f.Add([]byte(good.text + "payload"))
	}
	for _, bad := range badHeaders {
		f.Add([]byte(bad))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		whole, wholeErr := scanHeader(in)
		if whole.size > len(in) || whole.remote.Addr().Is4In6() || whole.remote.IsValid() != whole.local.IsValid() {
			t.Fatalf("got %+v from %d bytes", whole, len(in))
		}
		for n := range len(in) + 1 {
			early, err := scanHeader(in[:n])
			if early.size == 0 && err == nil {
				continue
			}
			if !reflect.DeepEqual(early, whole) || (err == nil) != (wholeErr == nil) || err == nil && early.size != n {
				t.Fatalf("%d bytes gave %+v and error %v, but all gave %+v and error %v", n, early, err, whole, wholeErr)
			}
			return
		}
	})
}
