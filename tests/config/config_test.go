package config_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestConfigErrorsSayWhereWhatAndWhatToWrite(t *testing.T) {
	t.Parallel()
	app := func(content string) string { return harness.Appf("%s", content) }           // content starts on line 3
	server := func(content string) string { return app(":9000 {\n" + content + "\n}") } // and here on line 4
	appJSON := func(content string) string { return `{"apps": {"ioloop": {` + content + `}}}` }
	serverJSON := func(content string) string {
		return appJSON(`"servers": {"a": {"listen": [":9000"], ` + content + `}}`)
	}
	handlerJSON := func(content string) string { return serverJSON(`"routes": [{"handle": [{` + content + `}]}]`) }
	const site = "http://:9000 {\n}\n"

	for name, test := range map[string]struct {
		config string
		want   []string
	}{
		"unknown option":         {app("loop 2"), []string{"Caddyfile:3", "did you mean loops?"}},
		"unknown server option":  {server("idle_timout 5s"), []string{"Caddyfile:4", "did you mean idle_timeout?"}},
		"unknown handler":        {server("route {\nreverse_eco\n}"), []string{"Caddyfile:5", "did you mean reverse_echo?"}},
		"unknown handler option": {server("reverse_echo {\nmaxbytes 1\n}"), []string{"Caddyfile:5", "did you mean max_bytes?"}},
		"unknown mode":           {server("reverse_echo line"), []string{"Caddyfile:4", "did you mean lines?"}},
		"unknown matcher":        {server("@a nonesuch"), []string{"Caddyfile:4", "unknown matcher"}},
		"undefined name":         {server("route @a {\nreverse_echo\n}"), []string{"Caddyfile:4", "@a is not defined"}},
		"matcher on a handler":   {server("@a ssh\nproxy @a 127.0.0.1:22"), []string{"Caddyfile:5", "route @a { proxy"}},
		"route in a route":       {server("route {\nroute {\n}\n}"), []string{"Caddyfile:5", "subroute"}},
		"handler with no server": {app("reverse_echo"), []string{"Caddyfile:3", ":9000 {"}},
		"address after ioloop":   {"{\nioloop :9000 {\n}\n}\n", []string{"Caddyfile:2", "inside its block"}},
		"caddy-l4 option":        {server("socks5 {\nbind_ip ::1\n}"), []string{"Caddyfile:5", "bind_ip", "under layer4"}},

		"no port":         {app("localhost {\nreverse_echo\n}"), []string{"Caddyfile:3", "no port", "localhost:9000"}},
		"no colon":        {app("9100 {\nreverse_echo\n}"), []string{"Caddyfile:3", "no port", ":9100"}},
		"port too large":  {app(":70000 {\nreverse_echo\n}"), []string{"Caddyfile:3", "not an address"}},
		"no socket path":  {app("unix/ {\nreverse_echo\n}"), []string{"Caddyfile:3", "no path"}},
		"long path":       {app("unix//" + strings.Repeat("a", 107) + " {\n}"), []string{"Caddyfile:3", "over 107 bytes"}},
		"a bare path":     {app("/run/a.sock {\n}"), []string{"Caddyfile:3", "unix//run/a.sock"}},
		"an unset host":   {app("{env.NOT_SET}:9000 {\n}"), []string{"{env.NOT_SET} is empty"}},
		"Unix datagrams":  {app("unixgram//run/a.sock {\nreverse_echo\n}"), []string{"Caddyfile:3", "Unix datagram", "under layer4"}},
		"other network":   {app("sctp/:53 {\nreverse_echo\n}"), []string{"Caddyfile:3", "sctp", "tcp"}},
		"wrong family":    {app("tcp6/127.0.0.1:9000 {\n}"), []string{"server tcp6/127.0.0.1:9000", "cannot listen"}},
		"bad placeholder": {app(":{l4.conn.id} {\n}"), []string{"server :{l4.conn.id}", "l4.conn.id"}},

		"bad count":         {app("loops two"), []string{"Caddyfile:3", `"two"`, "loops 8"}},
		"zero loops":        {app("loops 0"), []string{"Caddyfile:3", "above 0"}},
		"too many loops":    {app("loops 100000"), []string{"from 1 to 1024"}},
		"no unit":           {server("idle_timeout 5"), []string{"Caddyfile:4", "idle_timeout 5s"}},
		"negative duration": {app("grace_period -1s"), []string{"Caddyfile:3", "grace_period 4s"}},
		"bad size":          {server("reverse_echo {\nmax_bytes -1\n}"), []string{"Caddyfile:5", "max_bytes 64KiB"}},
		"no value":          {app("loops"), []string{"Caddyfile:3", "takes one value"}},
		"extra value":       {server("idle_timeout 5s 6s"), []string{"Caddyfile:4", "takes one value"}},
		"extra block":       {server("idle_timeout 5s {\nx\n}"), []string{"Caddyfile:4", "takes no block"}},
		"option twice":      {server("idle_timeout 5s\nidle_timeout 6s"), []string{"Caddyfile:5", "twice"}},
		"loops in two blocks": {
			harness.WithGlobalOptions("ioloop {\nloops 1\n}", app("loops 2")), []string{"Caddyfile:6", "twice"},
		},
		"exit word that cannot fit": {
			server("reverse_echo {\nmax_bytes 2\nexit bye\n}"), []string{"server :9000", "route default", "max_bytes"},
		},

		"handler after the last": {server("reverse_echo\nreverse_echo"), []string{"server :9000", "route default", "comes after"}},
		"unreachable route": {
			server("route {\nreverse_echo\n}\nroute {\nreverse_echo\n}"), []string{"server :9000", "route default#2 cannot be reached"},
		},
		"route behind a wider one": {
			server("@any tls\n@ssh ssh\n@a tls sni a.test\nroute @ssh @any {\necho\n}\nroute @a {\necho\n}"), []string{"route a cannot be reached"},
		},
		"route behind two": {
			server("@a http\n@b ssh\n@c {\nssh\nremote_ip ::1\n}\n@d http host a\nroute @a {\necho\n}\nroute @b {\necho\n}\nroute @c @d"),
			[]string{"route c+d cannot be reached, because route b"},
		},
		"silence too long": {server("on_silence 3s {\nreverse_echo\n}"), []string{"server :9000", "matching_timeout"}},

		"address twice":       {app(":9000 :9000 {\n}"), []string{":9000 is also used by server"}},
		"two servers":         {app(":9000 {\n}\n:9000 {\n}"), []string{":9000 is also used by server"}},
		"inside a wildcard":   {app("0.0.0.0:9000 {\n}\n127.0.0.1:9000 {\n}"), []string{"also used by server 0.0.0.0:9000"}},
		"inside a range":      {app(":9000-9010 {\n}\n:9005 {\n}"), []string{":9005 is also used by server :9000-9010"}},
		"by host name":        {app("tcp4/localhost:9000 {\n}\n127.0.0.1:9000 {\n}"), []string{"also used"}},
		"one socket file":     {app("unix//tmp/a|0660 {\n}\nunix//tmp/./a {\n}"), []string{"also used"}},
		"a relative path":     {app("unix/{env.HOME}/a {\n}\nunix/a {\n}"), []string{"also used"}},
		"a site's port":       {server("") + site, []string{"server :9000", "HTTP app", "listener wrapper"}},
		"the redirects' port": {app(":80 {\n}") + "example.com {\n}\n", []string{"server :80", "HTTP app"}},
		"the admin port":      {harness.WithGlobalOptions("admin 127.0.0.1:9000", server("")), []string{"server :9000", "admin endpoint"}},
		"a fault in a site":   {app(":9001 {\n}") + "http://:9000 {\n@a path_regexp (\nrespond @a 200\n}\n", []string{"regexp"}},

		"JSON unknown field":    {serverJSON(`"idle": 1`), []string{`unknown field "idle"`}},
		"JSON no address":       {appJSON(`"servers": {"a": {}}`), []string{"server a", `"listen"`}},
		"JSON null server":      {appJSON(`"servers": {"a": null}`), []string{"server a", "null"}},
		"JSON null route":       {serverJSON(`"routes": [null]`), []string{"server :9000", "route 1", "null"}},
		"JSON negative loops":   {appJSON(`"loops": -1`), []string{"loops", "from 1 to"}},
		"JSON negative grace":   {appJSON(`"grace_period": "-1s"`), []string{"grace_period", "negative"}},
		"JSON negative idle":    {serverJSON(`"idle_timeout": -1`), []string{"server :9000", "idle_timeout"}},
		"JSON nameless handler": {handlerJSON(``), []string{"route 1", `"handler"`}},
		"JSON unknown handler":  {handlerJSON(`"handler": "reverse"`), []string{"route 1", "reverse_echo"}},
		"JSON unknown mode":     {handlerJSON(`"handler": "reverse_echo", "mode": "byte"`), []string{"did you mean bytes?"}},
		"JSON negative size":    {handlerJSON(`"handler": "reverse_echo", "max_bytes": -1`), []string{"max_bytes"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.ExpectError(t, harness.Validate(t, test.config), test.want...)
		})
	}
}

func TestAddressesThatOnlyShareAPortAreAccepted(t *testing.T) {
	t.Parallel()
	harness.Must(t, harness.Validate(t, harness.Appf(`
		127.0.0.1:9000 127.0.0.2:9000 [::1]:9000 {
		}
		tcp4/:9001 tcp6/:9001 {
		}
		127.0.0.2:9002 {
		}`)+"http://:9002 {\nbind 127.0.0.1\n}\n"))
}

func TestValidateBindsNothing(t *testing.T) {
	t.Parallel()
	taken, unix := harness.Listen(t, nil).Addr, harness.UnixAddr(t)
	path := strings.TrimPrefix(unix, "unix/")
	harness.Must(t, os.WriteFile(path, []byte("binding would replace this"), 0o600))

	harness.Must(t, harness.Validate(t, harness.Appf("%s %s {\nreverse_echo\n}", taken, unix)))
	harness.ReadFile(t, path)
}

func TestStartNamesTheServerWhoseAddressIsTaken(t *testing.T) {
	t.Parallel()
	taken := harness.Listen(t, nil).Addr
	_, err := harness.TryStart(t, harness.Appf("%s {\nreverse_echo\n}", taken))
	harness.ExpectError(t, err, "server "+taken, "address already in use")
}

func TestServerListensOnEveryAddress(t *testing.T) {
	t.Parallel()
	first, unix, fromEnv := harness.FreePorts(t, 3), harness.UnixAddr(t), harness.FreeAddr(t)
	abstract := "unix/@" + unix + strings.Repeat("a", 107-len(unix)) // the longest
	config := harness.Appf("127.0.0.1:%d-%d %s %s {env.ADDRESS} {\nreverse_echo\n}", first, first+2, unix, abstract)
	caddy := harness.Start(t, config, "ADDRESS="+fromEnv)
	caddy.Reload(config)

	addresses := []string{unix, abstract, fromEnv}
	for port := first; port <= first+2; port++ {
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", port))
	}
	for _, address := range addresses {
		harness.Must(t, harness.Visit(address, nil, "ab", "ba"))
	}
}

func TestServerWithNoRouteClosesItsConnections(t *testing.T) {
	t.Parallel()
	harness.Serve(t, "").Dial().ExpectEOF()
}

func TestJSONConfigServesAndCanBeEditedInPlace(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.Start(t, `{"apps": {"ioloop": {"servers": {"echo": {
		"listen": ["`+address+`"],
		"routes": [{"handle": [{"@id": "echo", "handler": "reverse_echo", "mode": "bytes"}]}]
	}}}}}`)
	harness.Must(t, harness.Visit(address, nil, "ab\n", "\nba"))

	if status, answer := caddy.Admin("PATCH", "/id/echo/mode", `"lines"`); status != 200 {
		t.Fatal(status, answer)
	}
	harness.Must(t, harness.Visit(address, nil, "ab\n", "ba\n"))
}

func TestListModulesShowsOurs(t *testing.T) {
	t.Parallel()
	modules, err := harness.Run(t, "list-modules")
	harness.Must(t, err)
	for _, ours := range []string{"ioloop", "ioloop.handlers.reverse_echo"} {
		if !strings.Contains(modules, "\n"+ours+"\n") {
			t.Errorf("%s is not listed", ours)
		}
	}
}
