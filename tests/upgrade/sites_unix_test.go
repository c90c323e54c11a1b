//go:build linux

package upgrade_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestSitesUnixSocketsArePassedOnAndLoseNoClient(t *testing.T) {
	t.Parallel()
	plain, wrapped, abstract := harness.UnixAddr(t), harness.UnixAddr(t), fmt.Sprintf("unix/@ioloop-test-%d", harness.FreePort(t))
	config := fmt.Sprintf("{\nservers %s {\nlistener_wrappers {\nioloop {\n%s@ssh ssh\nroute @ssh {\necho\n}\n}\n}\n}\n}\n"+
		"http://:81 {\nbind %[1]s\nrespond ok\n}\nhttp://:82 {\nbind %[3]s|0222 %[4]s\nrespond ok\n}", wrapped, harness.Patient, plain, abstract)
	caddy := harness.StartUpgradable(t, config, nil)
	files := map[string]os.FileInfo{}
	for _, address := range []string{plain, wrapped} {
		path := strings.TrimPrefix(address, "unix/")
		harness.Must(t, os.Link(path, path+".first")) // so that no later file can get the same inode
		files[path], _ = os.Stat(path)
	}

	for range 2 {
		var storms []*harness.Storm
		for _, address := range []string{plain, wrapped, abstract} {
			storms = append(storms, harness.StartStorm(t, 2, func() error { return visitSite(address, nil) }))
		}
		harness.AwaitExit(t, caddy.Upgrade(storms))
		for _, storm := range storms {
			storm.Await(5)
			storm.Stop()
		}
		caddy.Reload(config)
	}
	for path, before := range files {
		if now, err := os.Stat(path); err != nil || !os.SameFile(before, now) || now.Mode() != before.Mode() {
			t.Errorf("%s was replaced or changed (%v)", path, err)
		}
	}

	caddy.Reload(harness.Appf(""))
	for path := range files {
		harness.Eventually(t, "the file of a socket that has left the config to be removed", func() bool {
			_, err := os.Stat(path)
			return err != nil
		})
	}
}

func TestUpgradeBindsASitesUnixSocketAgainIfItsFileIsGone(t *testing.T) {
	t.Parallel()
	site := harness.UnixAddr(t)
	caddy := harness.StartUpgradable(t, fmt.Sprintf("%shttp:// {\nbind %s\nrespond ok\n}", harness.Appf(""), site), nil)
	harness.Must(t, os.Remove(strings.TrimPrefix(site, "unix/")))
	harness.AwaitExit(t, caddy.Upgrade(nil))
	harness.Must(t, visitSite(site, nil))
}
