//go:build linux

package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestInheritedSocketsServeThroughReloadsAndUpgrades(t *testing.T) {
	t.Parallel()
	address, config := harness.FreeAddr(t), harness.Appf("fd/3 fdgram/4 {\necho\n}")
	harness.Must(t, harness.Validate(t, config)) // which has no such descriptors
	prepare := harness.PassSockets(t, address)
	early := harness.Dial(t, address)
	caddy := harness.StartUpgradable(t, config, prepare)
	expectEchoes(early)

	storms := []*harness.Storm{harness.StartStorm(t, 3, func() error { return harness.Visit(address, nil, "a", "a") })}
	caddy.Reload(harness.Appf("")) // the clients wait
	caddy.Reload(config)
	for range 2 {
		caddy.Upgrade(storms)
		harness.DialUDP(t, address).AskUntil("a", "a")
	}
	expectEchoes(early)
}

func TestSharedPortOnInheritedSocketsLosesNoClientInReloadsAndUpgrades(t *testing.T) {
	t.Parallel()
	ca, address := harness.NewCA(t), harness.FreeAddr(t)
	cert, client := ca.Issue("site.test"), ca.Client("site.test")
	config := fmt.Sprintf(`{
		auto_https disable_redirects
		servers {
			listener_wrappers {
				ioloop {
					name shared
					matching_timeout 10m
					@ssh ssh
					route @ssh {
						echo
					}
				}
				tls
			}
		}
	}
	https://site.test {
		bind fd/3 {
			protocols h1 h2
		}
		bind fdgram/4 {
			protocols h3
		}
		tls %s %s
		respond ok
	}`, cert.CertFile, cert.KeyFile)
	caddy := harness.StartUpgradable(t, config, harness.PassSockets(t, address))
	storms := []*harness.Storm{
		harness.StartStorm(t, 2, func() error { return harness.Visit(address, nil, sshGreeting, sshGreeting) }),
		harness.StartStorm(t, 2, func() error { return visitSite(address, client) }),
	}
	for range 2 {
		caddy.Reload(config)
		session := harness.Dial(t, address)
		expectEchoes(session)
		old := caddy.Upgrade(storms)
		expectEchoes(session)
		session.Close()
		caddy.AwaitRetired(old)
	}
	for _, storm := range storms {
		storm.Await(20)
	}
}

func TestMistakesWithInheritedSocketsAreExplained(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	caddy := harness.StartUpgradable(t, harness.Appf(""), harness.PassSockets(t, address))
	for listen, want := range map[string]string{
		"fd/4":       "write fdgram/4",
		"fdgram/3":   "write fd/3",
		"fd/1":       "neither a UDP socket nor one that listens",
		"fd/6":       "not started with a descriptor 6",
		"fd/web":     "write for example fd/3",
		"fd/3 fd/03": "is also used by",
	} {
		harness.ExpectError(t, caddy.TryReload(harness.Appf("%s {\necho\n}", listen)), want)
	}

	caddy.Reload(harness.Appf("fd/3 {\nproxy %s\n}", address))
	harness.Dial(t, address).ExpectClosed()
	caddy.WaitLog("that is the socket that the connection came in on")
}
