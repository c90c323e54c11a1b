package matchers

import (
	"bufio"
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/servername"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
)

func addSeeds(f *testing.F) {
	for _, seed := range []string{
		helloH2, firstbytes.Hello(""), firstbytes.InRecords(helloH2, 3), firstbytes.Padded(helloH2, 100), get, getH2,
		firstbytes.SSH, firstbytes.PostgresSSL, firstbytes.PostgresStartup, firstbytes.ProxyV1, firstbytes.ProxyV2, "PING\r\n",
	} {
		f.Add([]byte(seed))
	}
}

func FuzzVerdictIsTheSameHoweverInputIsCut(f *testing.F) {
	addSeeds(f)
	matchers := map[string]layer4.Matcher{}
	for _, text := range []string{
		"ssh", "postgres", "proxy_protocol", "regexp ^PI.G 5", "regexp ^1603 hex",
		"tls", "tls alpn h2", "tls remote_ip 192.0.2.1", "http", "http path /cart",
	} {
		matchers[text] = load(f, text)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for text, matcher := range matchers {
			whole := matcher.Match(newConn(), input)
			if cut, n := dribble(matcher, newConn(), input); cut != whole {
				t.Errorf("%s: %v at once, but %v after %d bytes", text, whole, cut, n)
			}
		}
	})
}

func FuzzHelloIsReadAsCryptoTLSReadsIt(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, input []byte) {
		var scanner tlswire.HelloScanner
		if scanner.Scan(input) != tlswire.Whole {
			return
		}
		got, verdict := peekHello(newConn(), input)
		want := readWithCryptoTLS(input, nil, nil)
		switch {
		case want == nil || len(want.ServerName) > servername.MaxLength:
		case verdict != layer4.Yes:
			t.Fatalf("refused a hello for %q", want.ServerName)
		case got.ServerName != servername.Clean(want.ServerName) || !slices.Equal(got.Protocols, want.SupportedProtos):
			t.Fatalf("got %q and %q, want %q and %q", got.ServerName, got.Protocols, want.ServerName, want.SupportedProtos)
		}
	})
}

func FuzzHeadEndsWhereNetHTTPStopsReading(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, input []byte) {
		var scanner headScanner
		if scanner.scan(input) != layer4.Yes || scanner.read(input) == nil || scanner.part == inFrames {
			return
		}
		rest := bytes.NewReader(input)
		buffered := bufio.NewReader(rest)
		_, err := http.ReadRequest(buffered)
		if read := len(input) - rest.Len() - buffered.Buffered(); err != nil || read != scanner.scanned {
			t.Fatalf("the head ends at %d, but net/http read %d: %v", scanner.scanned, read, err)
		}
	})
}

// A scanner that went back over its input would trip over the rubbish.
func TestDribbledHeadIsScannedOnce(t *testing.T) {
	const lookBehind = 24
	input := []byte("GET /" + strings.Repeat("a", 5000) + " HTTP/1.1\r\nX: " + strings.Repeat("b", 5000) + "\r\n\r\n")
	var scanner headScanner
	for n := 1; n < len(input); n++ {
		if verdict := scanner.scan(input[:n]); verdict != layer4.NeedMore {
			t.Fatalf("got %v after %d bytes", verdict, n)
		}
		if n >= lookBehind {
			input[n-lookBehind] = '\n'
		}
	}
	if verdict := scanner.scan(input); verdict != layer4.Yes {
		t.Fatalf("got %v at the end", verdict)
	}
}

func TestInputIsParsedOnceHoweverManyMatchersAsk(t *testing.T) {
	for _, test := range []struct{ input, first, second string }{
		{helloH2, "tls sni other.test", "tls alpn h2"},
		{helloH2, "tls local_ip 10.0.0.1", "tls remote_ip 192.0.2.1"},
		{get, "http host other.test", "http path /cart"},
	} {
		c := newConn()
		load(t, test.first).Match(c, []byte(test.input))
		if load(t, test.second).Match(c, make([]byte, len(test.input))) != layer4.Yes {
			t.Errorf("%s read the input again", test.second)
		}
	}
}

func TestMatchingANameAllocatesLittle(t *testing.T) {
	matcher, input, c := load(t, "tls sni *.example.com"), []byte(helloH2), newConn()
	unasked := *c
	allocations := testing.AllocsPerRun(100, func() {
		*c = unasked
		if matcher.Match(c, input) != layer4.Yes {
			t.Fatal("no match")
		}
	})
	if allocations > 8 {
		t.Errorf("%v allocations, want at most 8", allocations)
	}
}

func FuzzRegexpSaysNoEarlyOnlyIfItWouldInTheEnd(f *testing.F) {
	f.Add("^PI|^PO", false, []byte("PONG"))
	f.Add(`^a{2}\{b*`, false, []byte("aa{c"))
	f.Add("^ca(0F|fe)", true, []byte("\xca\xfe"))
	f.Fuzz(func(t *testing.T, pattern string, hex bool, input []byte) {
		matcher := &Regexp{Pattern: pattern, Hex: hex, Count: len(input)}
		if len(input) == 0 || len(pattern) > 100 || strings.Contains(pattern, "{file.") || matcher.Provision(caddy.Context{}) != nil {
			return
		}
		whole := matcher.Match(newConn(), input)
		if cut, n := dribble(matcher, newConn(), input); cut != whole {
			t.Errorf("%v at once, but %v after %d bytes", whole, cut, n)
		}
	})
}
