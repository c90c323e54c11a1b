//go:build linux

package wrapper_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// storm has clients of the wrapper's routes and of the site, and fails if any of them does.
func (s *sharedSite) storm() (routed, site *harness.Storm) {
	routed = harness.StartStorm(s.t, 6, func() error { return harness.Visit(s.addr, nil, "SSH-2.0-x\r\n", "SSH-2.0-x\r\n") })
	site = harness.StartStorm(s.t, 4, func() error {
		if body, err := s.post("", ""); err != nil || body != "ok" {
			return fmt.Errorf("the site answered %q: %w", body, err)
		}
		return nil
	})
	return routed, site
}

func (s *sharedSite) reloadUnderStorm(times int) {
	routed, site := s.storm()
	for range times {
		routed.Await(40)
		site.Await(10)
		s.Reload(s.config(echoForSSH, "respond ok"))
	}
	routed.Stop()
	site.Stop()
}

func TestReloadsOfASharedPortLoseNoClientOfRoutesOrSites(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T, string, string) *sharedSite{"http": startSharedSite, "https": startSharedTLSSite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start(t, echoForSSH, "respond ok").reloadUnderStorm(25)
		})
	}
}

func TestWrapperThatAReloadAddsLosesNoClientLaterAndLeavesThePortToTheSites(t *testing.T) {
	t.Parallel()
	site := &sharedSite{t: t, addr: harness.FreeAddr(t)}
	plain := fmt.Sprintf("http://:%s {\nbind 127.0.0.1\nrespond plain\n}\n", harness.Port(site.addr))
	site.Caddy = harness.Start(t, plain)
	site.Reload(site.config(echoForSSH, "respond ok"))
	onlyOneSocket := func() bool { return len(harness.ListeningSockets(t, site.addr)) == 1 }
	harness.Eventually(t, "the first config's socket to close", onlyOneSocket)
	site.reloadUnderStorm(10)

	site.Reload(plain)
	harness.Eventually(t, "the wrapper's sockets to close", onlyOneSocket)
	site.expect("", "", "plain")
}

func TestSiteGetsARequestThatWasUnderWayWhenAReloadBegan(t *testing.T) {
	t.Parallel()
	site := startSharedSite(t, echoForSSH, "respond ok")
	client := harness.Dial(t, site.addr)
	client.Send("GET / HTTP/1.1\r\n")
	site.WaitMetric(1, "closes_total", `cause="handed_back"`)
	reloaded := make(chan error)
	go func() { reloaded <- site.TryReload(site.config(echoForSSH, "respond new")) }()
	harness.Eventually(t, "the new site to serve", func() bool {
		body, _ := site.post("", "")
		return body == "new"
	})
	client.Send("Host: a\r\nConnection: close\r\n\r\n")
	if page := client.ReceiveAll(); !strings.HasSuffix(page, "ok") {
		t.Errorf("got %q", page)
	}
	harness.Must(t, harness.Receive(t, "the reload", reloaded))
}
