//go:build linux

package proxy_test

import (
	"os"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestADeployScriptChangesTheUpstreamsWithNoReload(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	const heading = "Upstreams from a file"
	list, address := harness.WriteFile(t, "list", u[0].Addr), harness.FreeAddr(t)
	script := harness.WriteFile(t, "deploy.sh", harness.Recipe(t, heading, "sh", "/etc/caddy/upstreams.txt", list))
	deploy := func(lines ...string) {
		harness.Must(t, harness.Command(t, "sh", append([]string{script}, lines...)...).Run())
	}
	caddy := harness.Start(t, harness.Recipe(t, heading, "caddyfile", "/etc/caddy/upstreams.txt", list, ":8080", address))
	old := harness.Dial(t, address)
	old.Expect("a")

	deploy(u[0].Addr+" weight=9", u[1].Addr)
	caddy.WaitMetric(2, "upstreams_available")
	var letters string
	for range 20 {
		letters += letterOf(address)
	}
	expectShare(t, letters, "b", 2, 2)

	deploy(u[1].Addr)
	caddy.WaitMetric(1, "upstreams_available")
	if got := letterOf(address); got != "b" {
		t.Errorf("a new client got %q", got)
	}
	harness.Must(t, harness.Exchange(old, "still open", "still open"))
}

func TestABadFileLeavesTheLastListInForceAndTheLogNamesTheLine(t *testing.T) {
	t.Parallel()
	u, _ := letteredUpstreams(t, 2)
	list := harness.WriteFile(t, "list", u[0].Addr+"\n"+u[1].Addr+" backup\n")
	server := harness.Serve(t, proxyWith("dynamic file "+list))
	expectLetters(t, server, "aaa")

	harness.Must(t, os.WriteFile(list, []byte(u[1].Addr+"\ndb.internal\n"), 0o600))
	server.WaitLog(list+":2", "db.internal")
	expectLetters(t, server, "aaa")
	harness.Must(t, os.WriteFile(list, []byte("# nothing\n"), 0o600))
	server.WaitLog("has no upstream")
	harness.Must(t, os.Remove(list))
	server.WaitLog("no such file")
	expectLetters(t, server, "aaa")

	harness.Must(t, os.WriteFile(list, []byte(u[0].Addr+" weight=0\n"+u[1].Addr+" backup"), 0o600))
	awaitLetter(t, server.Addr, "b")
	server.WaitLog("gives a list again")
}

func TestAFilesUpstreamsTakeSessionsAndMayBeNames(t *testing.T) {
	t.Parallel()
	names, echo := harness.ServeDNS(t, "127.0.0.1:0", "db.test. A 127.0.0.1"), harness.EchoUDP(t, "127.0.0.1:0", "a:")
	list := harness.WriteFile(t, "list", "db.test:"+harness.Port(echo.Addr))
	_, address := harness.ServeUDP(t, "proxy {\ndynamic file %s {\nresolvers %s\n}\n}", list, names.Addr)
	harness.DialUDP(t, address).AskUntil("hello", "a:hello")
}
