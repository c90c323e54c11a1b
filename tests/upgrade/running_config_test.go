//go:build linux

package upgrade_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestUpgradeAfterAFailedReloadKeepsASitesUnixSocket(t *testing.T) {
	t.Parallel()
	site, taken := harness.UnixAddr(t), harness.Listen(t, nil)
	sites := fmt.Sprintf("http:// {\nbind %s\nrespond ok\n}", site)
	caddy := harness.StartUpgradable(t, harness.Appf("")+sites, nil)
	// Caddy starts its apps in any order. Once it has had to stop the sites again, it can make no more copies of their socket.
	for range 100 {
		err := caddy.TryReload(harness.Appf("%s {\necho\n}", taken.Addr) + sites)
		if err == nil {
			t.Fatal("a config with a port that is taken has loaded")
		}
		if strings.Contains(err.Error(), "use of closed") {
			break
		}
	}
	caddy.AwaitRetired(caddy.Upgrade(nil))
	harness.Must(t, visitSite(site, nil))
}

func TestUpgradeOfACaddyThatHasNoConfigYet(t *testing.T) {
	t.Parallel()
	caddy := harness.StartUpgradable(t, harness.Appf(""), nil)
	if status, answer := caddy.Admin(http.MethodDelete, "/config/", ""); status != http.StatusOK {
		t.Fatalf("got %d %s", status, answer)
	}
	caddy.AwaitRetired(caddy.Upgrade(nil))
	address := harness.FreeAddr(t)
	caddy.Reload(harness.Appf("%s {\necho\n}", address))
	expectEchoes(harness.Dial(t, address))
}
