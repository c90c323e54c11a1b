package matchers

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/layer4"
)

func TestValuesThatCouldNeverMatchAreRefused(t *testing.T) {
	expectRefusals(t, map[string]string{
		"tls sni $NAME":                       "{$NAME}",
		"tls sni db.${DOMAIN}":                "{$DOMAIN}",
		`tls sni "${NAME}"`:                   "{$NAME}",
		"tls sni {NAME}":                      "{$NAME}",
		"tls sni “a.test”":                    "quotes",
		"tls sni a.test;":                     "remove it",
		`tls sni ^a\.test$`:                   "_regexp",
		"tls sni !a.test":                     "write not before sni",
		"tls sni a.test or b.test":            "any of a list's values",
		"tls sni a.test alpn h2":              "write a block",
		"tls not sni 'a.test'":                "quotes",
		"tls sni_regexp '^a'":                 "quotes",
		"tls sni_regexp /^db/":                "no slashes",
		`tls sni_regexp ^a\\.test$`:           "single backslashes",
		"winbox username ann+r":               "modes romon",
		"tls alpn H2":                         "write h2",
		"tls alpn http2":                      "write h2",
		"tls alpn not h2":                     "write not before alpn",
		"quic sni not a.test":                 "write not before sni",
		"minecraft 'a.test'":                  "quotes",
		"http host ${NAME}":                   "{$NAME}",
		"http not host a.test,":               "remove it",
		"http host a.test:8080":               "write a.test",
		"http host https://a.test/":           "write a.test",
		"http host a.test/shop":               "path /shop",
		"http host *a.test":                   "*.example.com",
		"http host .a.test":                   "*.example.com",
		"http host not a.test":                "write not before host",
		"http path api/*":                     "write /api/*",
		"http path /a, /b":                    "comma",
		"http method get":                     "write GET",
		"http method GET,POST":                "write GET POST",
		"http header X-Id 'a'":                "quotes",
		"local_ip 0.0.0.0":                    "write 0.0.0.0/0",
		"remote_ip ::":                        "write ::/0",
		"remote_ip not 10.0.0.1":              "write not before remote_ip",
		"regexp HELLO":                        "at least 5",
		"regexp (?i)^hello":                   "at least 5",
		`regexp ^\d{3}-(a|bc)`:                "at least 5",
		"regexp ^0xCAFE hex":                  "hexadecimal digits",
		"regexp '^GET' 9":                     "quotes",
		"vars l4.conn.id 1":                   "write {l4.conn.id}",
		"vars {l4.conn.id} == 1":              "one more value",
		"vars {l4.conn.id} 1, 2":              "comma",
		"vars {l4.http.host} *.test":          "vars_regexp",
		"vars {l4.conn.remote_ip} 10.0.0.0/8": "write remote_ip 10.0.0.0/8",
		"alpn h2":                             "write tls alpn h2",
		"not host a.test":                     "write http host a.test",
	})
}

func TestValuesAreReadAsTheyWereMeant(t *testing.T) {
	t.Setenv("TEST_NAMES", "a.test, db7.example.com")
	expectVerdicts(t, layer4.Yes, []example{
		{"tls sni a.test, db7.example.com,", helloH2},
		{"tls sni {env.TEST_NAMES}", helloH2},
		{"tls alpn imap,h2", helloH2},
		{"remote_ip 10.0.0.1,192.0.2.1, ::1", ""},
		{`regexp ^\xFF\xFD 2`, "\xff\xfd"},
		{`regexp ^\xE9 2`, "é"},
		{`regexp "'a'" 3`, "'a'"},
		{"http host *.test [::1] {env.TEST_NAMES}", get},
		{"http path *.php /cart", get},
	})
}

// A program may remove the last entry of a list through the admin API, and a saved config may hold anything that once loaded.
func TestJSONThatCanNeverMatchStillLoads(t *testing.T) {
	expectVerdicts(t, layer4.No, []example{
		{`{"remote_ip": {"ranges": []}}`, ""},
		{`{"tls": {"sni": []}}`, helloH2},
		{`{"tls": {"alpn": []}}`, helloH2},
		{`{"vars": {"{l4.conn.id}": []}}`, ""},
		{`{"minecraft": {"hosts": []}}`, firstMessages["minecraft"][0]},
		{`{"tls": {"sni": ["${NAME}", "'a.test'"]}}`, helloH2},
		{`{"regexp": {"pattern": "HELLO"}}`, "HELLO"},
	})
}
