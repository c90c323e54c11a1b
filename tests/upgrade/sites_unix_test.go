//go:build linux

package upgrade_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestSitesUnixSocketsArePassedOnAndLoseNoClient(t *testing.T) {
	t.Parallel()
	plain, wrapped := harness.UnixAddr(t), harness.UnixAddr(t)
	abstract := fmt.Sprintf("unix/@ioloop-test-%d", harness.FreePort(t))
	config := fmt.Sprintf("{\nservers %s {\nlistener_wrappers {\nioloop {\n%s@ssh ssh\nroute @ssh {\necho\n}\n}\n}\n}\n}\n"+
		"http://:81 {\nbind %[1]s\nrespond ok\n}\nhttp://:82 {\nbind %[3]s|0222 %[4]s\nrespond ok\n}", wrapped, harness.Patient, plain, abstract)
	caddy := harness.StartUpgradable(t, config, nil)
	for range 2 {
		var storms []*harness.Storm
		for _, address := range []string{plain, wrapped, abstract} {
			storms = append(storms, harness.StartStorm(t, 2, func() error { return visitSite(address, nil) }))
		}
		caddy.AwaitRetired(caddy.Upgrade(storms))
		for _, storm := range storms {
			storm.Stop()
		}
		harness.Must(t, errors.Join(visitSite(plain, nil), visitSite(wrapped, nil), visitSite(abstract, nil)))
		caddy.Reload(config)
	}

	caddy.Reload(harness.Appf(""))
	for _, address := range []string{plain, wrapped} {
		harness.Eventually(t, "the file of a socket that has left the config to be removed", func() bool {
			_, err := os.Stat(strings.TrimPrefix(address, "unix/"))
			return err != nil
		})
	}
}

func TestUpgradeBindsASitesUnixSocketAgainIfItsFileIsGone(t *testing.T) {
	t.Parallel()
	site := harness.UnixAddr(t)
	caddy := harness.StartUpgradable(t, fmt.Sprintf("%shttp:// {\nbind %s\nrespond ok\n}", harness.Appf(""), site), nil)
	harness.Must(t, os.Remove(strings.TrimPrefix(site, "unix/")))
	caddy.AwaitRetired(caddy.Upgrade(nil))
	harness.Must(t, visitSite(site, nil))
}
