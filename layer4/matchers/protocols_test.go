package matchers

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/pgwire"
	"github.com/caddy-ioloop/ioloop/layer4"
)

var (
	rdpUser         = firstbytes.RDP("Cookie: mstshash=ann")
	rdpTokenRequest = firstbytes.RDP("Cookie: msts=3640205228.15629.0000")
	rdpInfo         = firstbytes.RDP("tsv://pool 1")
	annsShop        = firstbytes.Postgres("user", "ann", "database", "shop", "application_name", "My App")
)

func query(name, kind string) string { return firstbytes.WithLength(firstbytes.DNS(name, kind)) }

// firstMessages end with the last byte that their matcher needs.
var firstMessages = map[string][]string{
	"dns":       {query("a.test", "A"), query(".", "NS"), query(strings.Repeat("a.", 127), "A")},
	"http":      {get, getH2},
	"minecraft": {firstbytes.Minecraft("a.test"), firstbytes.Minecraft("a.test\x00" + strings.Repeat("p", 2000)), "\x0a\x00\xff\xff\xff\xff\x0f\x00\x00\x00\x01"},
	"openvpn": {
		firstbytes.WithLength(firstbytes.OpenVPNPlain), firstbytes.WithLength(firstbytes.OpenVPNAuth),
		firstbytes.WithLength(firstbytes.OpenVPNCrypt), firstbytes.WithLength(firstbytes.OpenVPNCrypt2),
	},
	"postgres": {pgwire.SSLRequest, annsShop, firstbytes.PostgresCancel[:8]},
	"rdp": {
		rdpUser, rdpTokenRequest, rdpInfo, firstbytes.RDP(""), "\x03\x00\x00\x0b\x06\xe0\x00\x00\x00\x00\x00",
		"\x03\x00\x00\x0e\x09\xe0\x00\x00\x00\x00\x00a\r\n",
		"\x03\x00\x00\x37\x32\xe0\x00\x00\x00\x00\x00\x01\x08\x08\x00\x03\x00\x00\x00\x06\x00\x24\x00" + strings.Repeat("c", 32),
	},
	"socks4": {firstbytes.SOCKS4, "\x04\x02\x00\x50\x00\x00\x00\x01\x00"},
	"socks5": {firstbytes.SOCKS5, "\x05\x01\x80"},
	"ssh":    {"SSH-"},
	"tls":    {helloH2},
	"winbox": {firstbytes.Winbox("a"), firstbytes.Winbox("ann+r")},
	"xmpp":   {firstbytes.XMPP, byteOrderMark + " <stream\nxmlns=\"http://etherx.jabber.org/streams\">"},
}

func TestEachProtocolIsKnownAtItsLastByteAndByNoOtherMatcher(t *testing.T) {
	for name := range firstMessages {
		matcher := load(t, name)
		for protocol, messages := range firstMessages {
			for _, message := range messages {
				verdict, n := dribble(matcher, newConn(), []byte(message))
				tooShortToTell := verdict == layer4.NeedMore && len(message) < dnsHeaderSize
				if protocol == name && (verdict != layer4.Yes || n != len(message)) || protocol != name && verdict != layer4.No && !tooShortToTell {
					t.Errorf("%s on %s's %.30q: got %v after %d of %d bytes", name, protocol, message, verdict, n, len(message))
				}
			}
		}
	}
}

func TestProtocolsSayNoAtTheFirstByteThatRulesThemOut(t *testing.T) {
	for _, e := range []example{
		{"dns", "\x00\x10"},
		{"dns", "\x00\x20id\x80"},
		{"dns", "\x00\x20id\x01\x03"},
		{"dns", "\x00\x20id\x01\x00\x00\x02"},
		{"dns", query("a.test", "A")[:14] + "\xc0"},
		{"dns", query("a.test", "A")[:14] + "\x07"},
		{"dns", "\x04\x00" + query(strings.Repeat("a.", 127), "A")[2:14+254] + "\x01"},
		{"minecraft", "\x05"},
		{"minecraft", "GE"},
		{"minecraft", "\x80\x80\x02"},
		{"minecraft", "\x10\x00\xff\xff\xff\xff\x8f"},
		{"minecraft", "\x10\x00\x01\x02"},
		{"minecraft", "\x07\x00\x01\x01a\x00\x00\x04"},
		{"openvpn", "\x16"},
		{"openvpn", "\x00\x0f"},
		{"openvpn", "\x00\x0e\x39"},
		{"openvpn", "\x00\x0e\x50"},
		{"openvpn", "\x00\x0e\x38session.\x00\x00\x00\x00\x01"},
		{"postgres", "\x00\x01"},
		{"postgres", "\x00\x00\x00\x08\x00"},
		{"postgres", "\x00\x00\x00\x12\x00\x02"},
		{"postgres cancel", pgwire.SSLRequest[:4]},
		{"postgres cancel", annsShop[:5]},
		{"postgres user ann", firstbytes.PostgresCancel[:5]},
		{"postgres tls enabled", annsShop[:4]},
		{"postgres tls disabled", pgwire.GSSEncRequest[:4]},
		{"rdp", "\x03\x00\x02"},
		{"rdp", "\x03\x00\x00\x13\x0f"},
		{"rdp", "\x03\x00\x00\x13\x0e\xd0"},
		{"rdp", "\x03\x00\x00\x16\x11\xe0\x00\x00\x00\x01\x00\xc0\x01"}, // Siemens's S7, over the same transport
		{"rdp", "\x03\x00\x00\x0e\x09\xe0\x00\x00\x00\x00\x00ab"},
		{"socks4", "\x04\x03"},
		{"socks4", firstbytes.SOCKS4[:9] + "\n"},
		{"socks4 commands BIND", firstbytes.SOCKS4[:2]},
		{"socks4 ports 80", firstbytes.SOCKS4[:4]},
		{"socks4 networks private_ranges", firstbytes.SOCKS4[:8]},
		{"socks5", "\x05\x00"},
		{"socks5", "\x05\x09\xff"},
		{"socks5 auth_methods 1 2", firstbytes.SOCKS5[:3]},
		{"winbox", "\x22"},
		{"winbox", "\x25\x05"},
		{"winbox", "\x25\x06a\x00"},
		{"winbox", "\x23\x06ab"},
		{"winbox", firstbytes.Winbox("a")[:36] + "\x02"},
		{"xmpp", "G"},
		{"xmpp", "<?xml version='1.0'?><h"},
		{"xmpp", "<streams"},
		{"xmpp", "<stream:stream xmlns='other'>"},
		{"xmpp", strings.Repeat(" ", maxXMPPSpace+1)},
		{"quic", ""},
		{"wireguard", ""},
	} {
		if verdict, n := dribble(load(t, e.matcher), newConn(), []byte(e.input)); verdict != layer4.No || n != len(e.input) {
			t.Errorf("%s on %.40q: got %v after %d of %d bytes", e.matcher, e.input, verdict, n, len(e.input))
		}
	}
}

func TestOptionsNarrowAProtocol(t *testing.T) {
	postgres := func(user, database string) string { return firstbytes.Postgres("user", user, "database", database) }
	openVPN := firstMessages["openvpn"]
	for _, test := range []struct {
		matcher string
		yes, no []string
	}{
		{"dns allow A.Test", []string{query("a.TEST", "MX")}, []string{query("b.a.test", "A"), query(`a\.test`, "A")}},
		{"dns allow *.bücher.test. aaaa in", []string{query("a.b.xn--bcher-kva.test", "AAAA")}, []string{query("xn--bcher-kva.test", "AAAA"), query("a.xn--bcher-kva.test", "A")}},
		{"dns deny * TYPE255", []string{query("a.test", "A")}, []string{query("a.test", "ANY")}},
		{"dns deny . NS", []string{query("test", "NS")}, []string{query(".", "NS")}},
		{"dns allow * * CH", nil, []string{query("a.test", "A")}},
		{`dns allow_regexp ^a\.test$ ^(mx|ns)$ ^IN$`, []string{query("A.test", "MX")}, []string{query("a.test", "A"), query("b.test", "MX")}},
		{`dns deny_regexp \.test\.$`, []string{query("a.example", "A")}, []string{query("a.TEST", "A")}},
		{"dns {\nallow a.test\ndeny * MX\n}", []string{query("a.test", "A"), query("b.test", "A")}, []string{query("a.test", "MX")}},
		{"dns {\nallow a.test\ndeny * MX\nprefer_allow\ndefault_deny\n}", []string{query("a.test", "MX")}, []string{query("b.test", "A"), query("b.test", "MX")}},
		{`{"dns": {"allow": []}}`, nil, []string{query("a.test", "A")}},
		{"minecraft a.test, *.B.test", []string{firstbytes.Minecraft("A.test."), firstbytes.Minecraft("x.b.test///192.0.2.1")}, []string{firstbytes.Minecraft("b.test")}},
		{"vars {l4.minecraft.host} A.test", []string{firstbytes.Minecraft("a.test")}, []string{firstbytes.Minecraft("b.test"), get}},
		{"openvpn modes plain", openVPN[:1], openVPN[1:]},
		{"openvpn modes plain AUTH", openVPN[:2], openVPN[2:]},
		{"openvpn {\nmodes crypt2\nignore_crypto\nignore_timestamp\n}", openVPN[3:], openVPN[:3]},
		{"postgres cancel", []string{firstbytes.PostgresCancel, "\x00\x00\x00\x2c\x04\xd2\x16\x2e"}, []string{annsShop, pgwire.SSLRequest}},
		{"postgres tls enabled", []string{pgwire.SSLRequest, pgwire.GSSEncRequest}, []string{annsShop, firstbytes.PostgresCancel}},
		{"postgres tls disabled", []string{annsShop, firstbytes.PostgresCancel}, []string{pgwire.SSLRequest}},
		{`postgres client psql "My App"`, []string{annsShop}, []string{postgres("ann", "shop"), pgwire.SSLRequest}},
		{
			"postgres {\nuser ann shop\nuser ann ann\nuser root\nuser * public\n}",
			[]string{annsShop, firstbytes.Postgres("user", "ann"), postgres("root", "any"), postgres("bob", "public")},
			[]string{postgres("ann", "public"), postgres("bob", "shop"), firstbytes.Postgres("user", "root", "user", "bob"), firstbytes.Postgres("user", "root", "odd")},
		},
		{"rdp cookie_hash ANN", []string{rdpUser}, []string{rdpInfo, firstbytes.RDP(""), firstbytes.RDP("Cookie: mstshash=an")}},
		{"rdp cookie_hash backupuser1", []string{firstbytes.RDP("Cookie: mstshash=Backupuse")}, []string{firstbytes.RDP("Cookie: mstshash=backupus")}},
		{"rdp cookie_hash_regexp ^(a.*)?$", []string{rdpUser}, []string{rdpTokenRequest}},
		{"rdp {\ncookie_ip 172.16.0.0/12\ncookie_port 3389\n}", []string{rdpTokenRequest}, []string{rdpUser, firstbytes.RDP("Cookie: msts=1.15629.0000")}},
		{"rdp cookie_port 15629", nil, []string{rdpTokenRequest}},
		{`rdp custom_info "tsv://pool 1"`, []string{rdpInfo}, []string{rdpUser}},
		{"rdp custom_info_regexp ^tsv:", []string{rdpInfo}, []string{rdpTokenRequest}},
		{"socks4 {\ncommands connect\nnetworks 192.0.2.0/24\nports 80,443\n}", []string{firstbytes.SOCKS4}, firstMessages["socks4"][1:]},
		{"socks5 auth_methods 0 0x02", []string{firstbytes.SOCKS5, "\x05\x01\x00"}, []string{"\x05\x02\x00\x01"}},
		{"winbox {\nmodes RoMON\nusername ann\n}", []string{firstbytes.Winbox("ann+r")}, []string{firstbytes.Winbox("ann"), firstbytes.Winbox("bob+r")}},
		{"winbox username_regexp ^a.n$", []string{firstbytes.Winbox("ann")}, []string{firstbytes.Winbox("bob")}},
		{"vars_regexp {l4.tls.server_name} ^DB", []string{helloH2}, []string{firstbytes.Hello("a.test"), get}},
		{"{\nvars {l4.regexp.1} 7\nvars_regexp {l4.tls.server_name} ^db(.)\n}", []string{helloH2}, []string{firstbytes.Hello("db8.test")}},
	} {
		for want, inputs := range map[layer4.Verdict][]string{layer4.Yes: test.yes, layer4.No: test.no} {
			for _, input := range inputs {
				expectVerdicts(t, want, []example{{test.matcher, input}})
			}
		}
	}
}

func TestBadOptionsAreRefusedWithAdvice(t *testing.T) {
	expectRefusals(t, map[string]string{
		"clock 08:00":                            "two times",
		"clock 8am 5pm":                          "not a time of day",
		"clock 22:00 06:00 +02":                  "write not clock 06:00 22:00 +02",
		"clock 08:00 08:00":                      "no time is both",
		"clock after 24:00":                      "no time is both",
		"clock 08:00 09:00 Riga":                 "not a time zone",
		`{"clock": {}}`:                          "there is no time",
		"dns a.test":                             "not one of its options",
		"dns allow a.test b.test":                "one name to a rule",
		"dns allow a.test, A":                    "not a domain name",
		"dns allow a*.test":                      "not a domain name",
		"dns deny MX":                            "write deny * MX",
		"dns default_deny":                       "denies every query",
		`{"dns": {"deny": [null]}}`:              "is null",
		"minecraft a.test:25565":                 "the name alone",
		"openvpn modes tls-auth":                 "is unknown",
		"openvpn {\ngroup_key_file a\n}":         "checks no keys",
		`{"openvpn": {"client_keys": []}}`:       "checks no keys",
		`{"openvpn": {"mode": []}}`:              "unknown field",
		"postgres tls on":                        "enabled, disabled",
		"postgres {\ncancel\nuser a\n}":          "matcher of its own",
		"postgres {\nuser a\nuser a b\n}":        "given twice",
		"postgres user ann, bob":                 "comma",
		"quic a.test":                            "after sni",
		"rdp {\ncookie_hash a\ncookie_port 1\n}": "only one of",
		"rdp {\ncookie_hash a\ncustom_info b\n}": "only one of",
		"rdp cookie_hash {env.NOT_SET}":          "is empty",
		"remote_ip_list":                         "one value",
		"remote_ip_list /no/such/file":           "may be empty",
		"remote_ip_list /dev/zero":               "not a regular file",
		"socks4 commands associate":              "is unknown",
		"socks4 networks ::1":                    "only IPv4",
		"socks4 ports 80-90":                     "each number by itself",
		"socks5 auth_methods 255":                "0 to 254",
		`{"socks5": {"auth_methods": [256]}}`:    "0 to 254",
		"vars_regexp a":                          "one pattern",
		"vars_regexp {l4.conn.id} (":             "missing closing )",

		"winbox {\nusername a\nusername_regexp b\n}": "keep one",
		"wireguard 51820": "lowest byte",

		"{\nvars {l4.regexp.2} a\nvars_regexp {l4.conn.id} (a)\n}": "has this group",
	})
}

func TestClockGoesByTheTimeOfDayInItsZone(t *testing.T) {
	for text, want := range map[string]layer4.Verdict{
		"12:00 12:00:01": layer4.Yes, "11:00 12:00": layer4.No, "after 12:00": layer4.Yes, "FROM 12:00:01": layer4.No,
		"until 12:00:01": layer4.Yes, "before 12:00": layer4.No, "9:00 24:00": layer4.Yes, "00:00:00 00:00:00": layer4.Yes,
		"14:00 14:01 +02": layer4.Yes, "08:30 08:31 -03:30": layer4.Yes, "before 00:35 +12:34:56": layer4.Yes,
		"07:00 07:01 America/New_York": layer4.Yes, "12:00 13:00 Asia/Tokyo": layer4.No,
	} {
		matcher := load(t, "clock "+text)
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(12 * time.Hour) // from midnight on 1 January, in UTC
			if got := matcher.Match(newConn(), nil); got != want {
				t.Errorf("clock %s at noon: got %v", text, got)
			}
		})
	}
}

func fuzzProtocol(f *testing.F, name string, options ...string) {
	for _, message := range firstMessages[name] {
		f.Add([]byte(message))
	}
	f.Add([]byte(annsShop))
	bare := load(f, name)
	matchers := []layer4.Matcher{bare}
	for _, option := range options {
		matchers = append(matchers, load(f, name+" "+option))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for i, matcher := range matchers {
			whole := matcher.Match(newConn(), input)
			if cut, n := dribble(matcher, newConn(), input); cut != whole {
				t.Errorf("matcher %d: %v at once, but %v after %d bytes", i, whole, cut, n)
			}
			if whole == layer4.Yes && bare.Match(newConn(), input) != layer4.Yes {
				t.Errorf("matcher %d takes what the bare one does not", i)
			}
		}
	})
}

func FuzzDNS(f *testing.F)       { fuzzProtocol(f, "dns", "allow *.test", "deny_regexp ^a") }
func FuzzMinecraft(f *testing.F) { fuzzProtocol(f, "minecraft", "*.test") }
func FuzzOpenVPN(f *testing.F)   { fuzzProtocol(f, "openvpn", "modes auth crypt2") }
func FuzzPostgres(f *testing.F) {
	fuzzProtocol(f, "postgres", "cancel", "user ann shop", "tls enabled")
}
func FuzzRDP(f *testing.F)    { fuzzProtocol(f, "rdp", "cookie_hash ann", "cookie_port 3389") }
func FuzzSOCKS4(f *testing.F) { fuzzProtocol(f, "socks4", "ports 443", "networks 192.0.2.0/24") }
func FuzzSOCKS5(f *testing.F) { fuzzProtocol(f, "socks5", "auth_methods 0 2") }
func FuzzWinbox(f *testing.F) { fuzzProtocol(f, "winbox", "username ann") }
func FuzzXMPP(f *testing.F)   { fuzzProtocol(f, "xmpp") }
