//go:build linux

package routing_test

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestManyProtocolsShareAPort(t *testing.T) {
	t.Parallel()
	routes := []struct{ matcher, input string }{
		{"socks4", firstbytes.SOCKS4},
		{"socks5", firstbytes.SOCKS5},
		{"postgres cancel", firstbytes.PostgresCancel},
		{"postgres user bob", firstbytes.PostgresStartup},
		{"rdp cookie_hash ann", firstbytes.RDP("Cookie: mstshash=ann")},
		{"rdp", firstbytes.RDP("")},
		{"winbox", firstbytes.Winbox("admin")},
		{"xmpp", firstbytes.XMPP},
		{"openvpn", firstbytes.WithLength(firstbytes.OpenVPNCrypt)},
		{"dns allow a.test", firstbytes.WithLength(firstbytes.DNS("a.test", "A"))},
		{"vars {l4.http.host} a.test", firstbytes.HTTP1("a.test", "/")},
		// Neighbours in the index of names, each for its own protocol.
		{"minecraft a.test", firstbytes.Minecraft("a.test")},
		{"tls sni a.test", firstbytes.Hello("a.test")},
		{"minecraft *.test", firstbytes.Minecraft("b.test")},
		{"tls sni *.test", firstbytes.Hello("b.test")},
	}
	content := harness.Patient
	for i, route := range routes {
		content += labelledRoute(t, fmt.Sprint(i), route.matcher)
	}
	server := harness.Serve(t, content)
	for i, route := range routes {
		expectRoute(server.Dial(), route.input, fmt.Sprint(i))
	}
}

func TestOneRouteTakesTheNamesOfSeveralProtocols(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, harness.Patient+"@a tls sni a.test\n@b minecraft b.test\nroute @a @b {\n"+sendTo(t, "named")+"}\n"+sendTo(t, "rest"))
	expectRoute(server.Dial(), firstbytes.Hello("a.test"), "named")
	expectRoute(server.Dial(), firstbytes.Minecraft("b.test"), "named")
	expectRoute(server.Dial(), firstbytes.Minecraft("a.test"), "rest")
}

func TestVariablesAndGroupsChooseARouteAndAnUpstream(t *testing.T) {
	t.Parallel()
	port := harness.Port(harness.Listen(t, harness.Greet("port\n")).Addr)
	server := harness.Serve(t, harness.Patient+`@http http
		route @http {
			vars host {l4.http.host} {
				kind web
			}
		}
		@port vars_regexp p host ^port(?P<number>\d+)$
		route @port {
			proxy 127.0.0.1:{l4.regexp.p.number}
		}
		`+labelledRoute(t, "web", "vars kind web")+labelledRoute(t, "unset", `vars {l4.vars.kind} ""`))
	expectRoute(server.Dial(), firstbytes.HTTP1("port"+port, "/"), "port")
	expectRoute(server.Dial(), firstbytes.HTTP1("a.test", "/"), "web")
	expectRoute(server.Dial(), firstbytes.SSH, "unset")
}

func TestAPostgreSQLClientsUserAndDatabaseChooseARoute(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, harness.Patient+`@postgres postgres
		route @postgres {
			vars login {l4.postgres.user}@{l4.postgres.database}
		}
		`+labelledRoute(t, "shop", "vars login ann@shop")+labelledRoute(t, "own", "vars login bob@bob"))
	expectRoute(server.Dial(), firstbytes.Postgres("user", "ann", "database", "shop"), "shop")
	expectRoute(server.Dial(), firstbytes.Postgres("user", "bob"), "own")
}

func TestVariableThatNothingSetsIsRefused(t *testing.T) {
	t.Parallel()
	for content, advice := range map[string]string{
		"route {\nvars zone eu\n}\n@a vars zoen eu\nroute @a {\necho\n}": "{l4.vars.zoen} can have no value",
		"vars {\na 1\nb {l4.vars.a}\n}\necho":                            "set a in a vars line before it",
		"vars a ${NAME}\necho":                                           "{$NAME}",
		"vars a b c\necho":                                               "in quotes if it has spaces",
	} {
		harness.ExpectError(t, harness.Validate(t, harness.Appf(":9000 {\n%s\n}", content)), advice)
	}
}

func TestLastBanCanBeLiftedThroughTheAdminAPI(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, labelledRoute(t, "banned", "remote_ip 127.0.0.1")+sendTo(t, "rest"))
	expectRoute(server.Dial(), "a", "banned")
	if status, answer := server.Admin("DELETE", "/config/apps/ioloop/servers/srv0/routes/0/match/0/remote_ip/ranges/0", ""); status != http.StatusOK {
		t.Fatal(answer)
	}
	expectRoute(server.Dial(), "a", "rest")
}

func TestAddressListFollowsItsFileAndKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	path := harness.WriteFile(t, "list", "")
	write := func(content string) { harness.Must(t, os.WriteFile(path, []byte(content), 0o600)) }
	content := labelledRoute(t, "in", "remote_ip_list "+path) + sendTo(t, "no")
	server := harness.Serve(t, content)
	becomes := func(label string) {
		harness.Eventually(t, "the route "+label, func() bool { return server.Visit("", label+"\n") == nil })
	}
	expectRoute(server.Dial(), "a", "no")

	write("# banned\r\n127.0.0.0/8")
	becomes("in")
	write("192.0.2.1\nnonsense\n")
	server.WaitLog("keeps its last list", path+":2", "nonsense")
	expectRoute(server.Dial(), "a", "in")
	harness.Must(t, os.Remove(path))
	server.WaitLog("keeps its last list", "no such file")
	server.Reload(server.Config(content))
	expectRoute(server.Dial(), "a", "in")
	write("")
	becomes("no")
}
