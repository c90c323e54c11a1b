package matchers

import (
	"strings"
	"testing"

	_ "github.com/caddy-ioloop/ioloop/handlers/vars"
	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func load(t testing.TB, text string) layer4.Matcher {
	t.Helper()
	matcher, err := layer4test.LoadMatcher(t, text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return matcher
}

func connFrom(remote string) *layer4.Client { return &layer4test.NewConn(nil, remote).Client }

func newConn() *layer4.Client { return connFrom("192.0.2.1:1000") }

// dribble offers input a byte at a time, and returns the first final verdict and how many bytes it took.
func dribble(matcher layer4.Matcher, c *layer4.Client, input []byte) (verdict layer4.Verdict, n int) {
	for ; ; n++ {
		if verdict = matcher.Match(c, input[:n]); verdict != layer4.NeedMore || n == len(input) {
			return verdict, n
		}
	}
}

var (
	helloH2 = firstbytes.Hello("db7.example.com", "h2", "http/1.1")
	get     = firstbytes.HTTP1("Shop.test:8080", "/cart?id=1")
	getH2   = firstbytes.HTTP2("Shop.test:8080", "/cart?id=1")
)

type example struct{ matcher, input string }

func expectVerdicts(t *testing.T, want layer4.Verdict, examples []example) {
	t.Setenv("TEST_DOMAIN", "example")
	for _, e := range examples {
		if got := layer4test.Match(t, e.matcher, e.input); got != want {
			t.Errorf("%s on %.40q: got %v, want %v", e.matcher, e.input, got, want)
		}
	}
}

func TestMatchersRecognizeTheirOwn(t *testing.T) {
	expectVerdicts(t, layer4.Yes, []example{
		{"ssh", firstbytes.SSH},
		{"postgres", firstbytes.PostgresSSL},
		{"postgres", firstbytes.PostgresStartup},
		{"postgres", "\x00\x00\x00\x08\x04\xd2\x16\x30"},
		{"postgres", "\x00\x00\x00\x10\x04\xd2\x16\x2e"},
		{"proxy_protocol", firstbytes.ProxyV1},
		{"proxy_protocol", firstbytes.ProxyV2},
		{"regexp ^PING", "PING\r\n"},
		{"regexp (?i)^ping", "PING"},
		{"regexp ^PI|^PO", "PONG"},
		{"regexp b$ 65536", strings.Repeat("a", 65535) + "b"},
		{`regexp ^a{2}\{b\}$ 5`, "aa{b}c"},
		{"regexp ^{env.TEST_DOMAIN} 7", "example"},
		{"regexp ^FF00 hex 2", "\xff\x00"},
		{"regexp ^ca0fE hex 3", "\xca\x0f\xe0"},
		{"not ssh", "X"},
		{"not {\nssh\nremote_ip 10.0.0.1\n}", ""},
		{"{\nnot ssh\nnot postgres\n}", "X"},
		{"remote_ip 192.0.2.0/24", ""},
		{"remote_ip ::ffff:192.0.2.1", ""},
		{"local_ip 10.0.0.1 198.51.100.1", ""},
		{"vars {l4.conn.local_port} 80 443", ""},
		{`vars {l4.http.host} shop.TEST:8080`, get},
		{"{\ntls\nvars {l4.tls.server_name} DB7.example.com\n}", helloH2},
		{"{\ntls sni_regexp ^db(\\d)\nvars {tls.regexp.1} 7\n}", helloH2},

		{"tls", helloH2},
		{"tls", firstbytes.Hello(strings.Repeat("a", 255))},
		{"tls {\n}", firstbytes.Hello("")},
		{"tls sni a.test DB7.Example.COM", helloH2},
		{"tls sni a.test", firstbytes.Hello("A.Test")},
		{"tls sni a.test", strings.Replace(firstbytes.Hello("a.testX"), "a.testX", "a.test.", 1)},
		{"tls sni *.{env.TEST_DOMAIN}.com", firstbytes.InRecords(helloH2, 1)},
		{"tls sni bücher.test", firstbytes.Hello("xn--bcher-kva.test")},
		{`tls sni ""`, firstbytes.Hello("")},
		{`tls sni_regexp ^[A-Z]{2}\d\.`, helloH2},
		{"tls alpn imap http/1.1", helloH2},
		{"tls {\nsni a.test\nsni *.example.com\nalpn h2\n}", helloH2},
		{"tls not alpn imap", helloH2},
		{"tls remote_ip 192.0.2.1", firstbytes.InRecords(helloH2, 50)},

		{"http", get},
		{"http", strings.Repeat("A", maxMethodLength) + " / HTTP/1.0\n\n"},
		{"http", "OPTIONS * HTTP/1.0\n\n"},
		{"http host shop.test", strings.ReplaceAll(get, "\r", "")},
		{"http host shop.test", getH2},
		{"http {\npath /cart\nquery id=1\nmethod GET\nheader Accept */*\n}", get},
		{"http {\npath /cart\nquery id=1\nmethod GET\nheader Accept */*\n}", getH2},
		{"http {\nclient_ip 192.0.2.1\nremote_ip 192.0.2.1\nnot path /admin\n}", get},
		{"http expression {http.request.uri.path}.startsWith('/c')", get},
		{"http method POST", "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\n"},
	})
}

func TestMatchersRejectOthersAsSoonAsThatShows(t *testing.T) {
	expectVerdicts(t, layer4.No, []example{
		{"ssh", "SSX"},
		{"postgres", "G"},
		{"postgres", "\x00\x00\x00\x07"},
		{"postgres", "\x00\x00\x00\x09\x04\xd2\x16\x2f"},
		{"postgres", "\x00\x00\x00\x12\x00\x02\x00\x00"},
		{"proxy_protocol", "PROXYX"},
		{"proxy_protocol", "\r\nG"},
		{"regexp ^PING 100", "PO"},
		{"regexp ^FF00 hex 100", "\xfe"},
		{"regexp NG$", "PONDING"},
		{"not ssh", "SSH-"},
		{"{\nnot ssh\nnot postgres\n}", firstbytes.PostgresSSL},
		{"{\ntls\nremote_ip private_ranges\n}", ""},
		{"vars {l4.conn.local_port} 80", ""},
		{"{\ntls sni_regexp ^db(\\d)\nnot vars {tls.regexp.1} 7\n}", helloH2},
		{"vars {l4.tls.server_name} {l4.http.host}", "\x00"},

		{"tls", "G"},
		{"tls", "\x16\x02"},
		{"tls", "\x16\x03\x01\x00\x04\x01\x00\x00\x00"},
		{"tls", firstbytes.WithExtension(helloH2, tlswire.ServerNameExtension, "\x00\x04\x00\x00\x01a")},
		{"tls", firstbytes.WithExtension(helloH2, tlswire.ALPNExtension, "\x00\x02\x01a")},
		{"tls", firstbytes.Hello(strings.Repeat("a", 256))},
		{"tls sni example.com *.com", helloH2},
		{"tls sni *", firstbytes.Hello("")},
		{`{"tls": {"alpn": ["H2"]}}`, helloH2},
		{"tls {\nsni *.example.com\nalpn imap\n}", helloH2},
		{"tls not sni *.example.com", helloH2},
		{"tls remote_ip 10.0.0.0/8", helloH2},

		{"http", "\x16"},
		{"http", firstbytes.SSH},
		{"http", "PING\r"},
		{"http", "GET / HTTP/3"},
		{"http", strings.Repeat("A", maxMethodLength+1)},
		{"http", "GET / HTTP/1.1\r\nno colon\r\n\r\n"},
		{"http", getH2[:24] + "\xff\xff\xff\x01\x04\x00\x00\x00\x01"},
		{"http host other.test", get},
		{"http path /admin", getH2},
	})
}

func TestMatchersWaitForWhatIsMissing(t *testing.T) {
	allButLast := func(text string) string { return text[:len(text)-1] }
	expectVerdicts(t, layer4.NeedMore, []example{
		{"ssh", "SSH"},
		{"not ssh", "SSH"},
		{"postgres", allButLast(firstbytes.PostgresSSL)},
		{"regexp NG", "NG"},
		{"tls", allButLast(helloH2)},
		{"vars {l4.tls.server_name} a.test", ""},
		{"http", allButLast(get)},
		{"http", allButLast(getH2)},
	})
}

func TestAddressRulesSeeThroughMappingAndZones(t *testing.T) {
	matcher := load(t, "remote_ip private_ranges fe80::/10")
	for _, remote := range []string{"[::ffff:10.0.0.1]:1", "[fe80::1%eth0]:1", "127.0.0.1:1"} {
		if matcher.Match(connFrom(remote), nil) != layer4.Yes {
			t.Errorf("%s did not match", remote)
		}
	}
}

func TestOnlyASetThatMatchesLeavesCaptures(t *testing.T) {
	for text, want := range map[string]string{
		"tls alpn imap http/1.1 h2":                  "http/1.1",
		"tls {\nalpn h2\nsni other.test\n}":          "",
		"not {\ntls alpn h2\nvars {l4.conn.id} x\n}": "",
		"tls not {\nalpn h2\nsni other.test\n}":      "",
	} {
		c := newConn()
		load(t, text).Match(c, []byte(helloH2))
		if got := TakeALPN(c); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestPlaceholdersHoldWhatWasMatched(t *testing.T) {
	for _, test := range []struct{ matcher, input, template, want string }{
		{"minecraft", firstbytes.Minecraft("Play.Test.\x00FML3\x00"), "{l4.minecraft.host}", "play.test"},
		{"winbox", firstbytes.Winbox("ann+r"), "{l4.winbox.username}", "ann"},
		{"rdp", rdpUser, "{l4.rdp.cookie_hash}", "ann"},
		{"rdp", rdpUser, "{l4.rdp.cookie_ip}{l4.rdp.cookie_port}{l4.rdp.custom_info}", ""},
		{"rdp", rdpTokenRequest, "{l4.rdp.cookie_ip}:{l4.rdp.cookie_port}", "172.31.249.216:3389"},
		{"rdp", rdpInfo, "{l4.rdp.custom_info}", "tsv://pool 1"},
		{`vars_regexp db {l4.tls.server_name} ^(?P<kind>\D+)(\d)`, helloH2, "{l4.regexp.2} {l4.regexp.db.kind}", "7 db"},
		{"tls", firstbytes.Hello("DB.test"), "{l4.tls.server_name}", "db.test"},
		{`tls sni_regexp db ^(?P<kind>\D+)(\d)`, helloH2, "{tls.regexp.0} {tls.regexp.kind} {tls.regexp.db.2} {tls.regexp.db.kind}", "db7 db 7 db"},
		{"tls sni_regexp ^(db)", helloH2, "{tls.regexp.2}{tls.regexp.none}{tls.regexp.other.1}", ""},
		{"http", get, "{l4.http.host}", "shop.test:8080"},
		{"http", getH2, "{l4.http.host}", "shop.test:8080"},
	} {
		c := newConn()
		load(t, test.matcher).Match(c, []byte(test.input))
		template, err := layer4.CompileTemplate(test.template)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := template.Expand(c); got != test.want || (err != nil) != (test.want == "") {
			t.Errorf("%s: got %q, %v; want %q", test.template, got, err, test.want)
		}
	}
}

func TestBadMatchersAreRefusedWithAdvice(t *testing.T) {
	expectRefusals(t, map[string]string{
		"ssh now":                             `remove "now"`,
		"regexp":                              "needs a pattern",
		"regexp (":                            "missing closing )",
		"regexp a 0":                          "count above 0",
		"regexp a 65537":                      "from 1 to 65536",
		"regexp ^HELLO":                       "at least 5",
		"regexp {l4.conn.id}":                 "when the config loads",
		"remote_ip":                           "at least one value",
		"remote_ip example.com":               "not an IP address",
		`{"local_ip": {}}`:                    "no range",
		"not":                                 "has no matcher",
		`{"not": [{}]}`:                       "needs a matcher",
		"vars name value":                     "put a vars handler that sets it before it",
		"vars {l4.conn.id}":                   "at least one value",
		"vars {l4.tls.servername} a":          "did you mean {l4.tls.server_name}?",
		"vars {l4.conn.id} {env.NOT_SET}":     "is empty",
		"regexp ^{env.NOT_SET}":               "is empty",
		"http hots a.test":                    "did you mean host?",
		"tls example.com":                     "after sni",
		"tls sni":                             "at least one value",
		"tls sni a.*.test":                    "*.example.com",
		"tls sni {env.NOT_SET_ANYWHERE}":      "is empty",
		"tls sni {l4.conn.id}":                "when the config loads",
		`tls alpn ""`:                         "1 to 255 bytes",
		"tls sni_regexp a-b c":                "cannot name",
		"tls not":                             "needs conditions",
		`{"tls": {"sny": []}}`:                "did you mean sni?",
		`{"http": [{"file": {}}]}`:            "reads the disk",
		`{"http": [{"not": [{"file": {}}]}]}`: "reads the disk",
		"http expression file('a')":           "reads the disk",
		"http host {file.hosts}":              "{env.*}",
		`{"http": [{"hots": []}]}`:            "did you mean host?",
	})
}

func expectRefusals(t *testing.T, refusals map[string]string) {
	for text, want := range refusals {
		if _, err := layer4test.LoadMatcher(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", text, err, want)
		}
	}
}
