//go:build linux

package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// startRecipe runs a recipe in the test's own network, on 127.0.0.1, with its hosts 10.0.0.x moved to 127.0.0.x.
func startRecipe(t *testing.T, heading string, replacements ...string) *harness.Caddy {
	config := harness.Recipe(t, heading, "caddyfile", replacements...)
	return harness.Start(t, strings.NewReplacer("10.0.0.", "127.0.0.", "\t:", "\t127.0.0.1:").Replace(config))
}

func TestPatroniRecipeFollowsAFailoverAndReadsFallBackToThePrimary(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		var roles atomic.Value
		roles.Store([2]string{"/replica", "/primary"})
		for i, letter := range []string{"a", "b"} {
			host := fmt.Sprint("127.0.0.", 51+i)
			harness.ListenOn(t, host+":5432", nil, harness.Greet(letter))
			harness.ListenOn(t, host+":8008", nil, func(conn net.Conn) {
				request, err := http.ReadRequest(bufio.NewReader(conn))
				status := http.StatusServiceUnavailable
				if err == nil && request.URL.Path == roles.Load().([2]string)[i] {
					status = http.StatusOK
				}
				fmt.Fprintf(conn, "HTTP/1.0 %d x\r\n\r\n{}", status)
			})
		}
		caddy := harness.Start(t, `{
			ioloop {
				127.0.0.1:5000 {
					proxy 127.0.0.51:5432 127.0.0.52:5432 {
						lb_try_duration 30s
						health_port 8008
						health_uri /primary
						health_interval 50ms
						close_if_unhealthy
					}
				}
				127.0.0.1:5001 {
					proxy 127.0.0.51:5432 127.0.0.52:5432 {
						upstream 127.0.0.51:5432 {
							backup
							health_uri /primary
						}
						upstream 127.0.0.52:5432 {
							backup
							health_uri /primary
						}
						lb_policy least_conn
						health_port 8008
						health_uri /replica
						health_interval 50ms
					}
				}
			}
		}`)
		const writes, reads = "127.0.0.1:5000", "127.0.0.1:5001"
		writer := harness.Dial(t, writes)
		writer.Expect("b")
		for range 5 {
			harness.Dial(t, reads).Expect("a")
		}

		roles.Store([2]string{"/primary", "stopped"})
		writer.ExpectReset()
		harness.Dial(t, writes).Expect("a")
		caddy.WaitLog("127.0.0.51:5432 is down", reads)
		caddy.WaitMetric(1, "upstreams_available", reads)
		awaitLetter(t, reads, "a")

		roles.Store([2]string{"/primary", "/replica"})
		awaitLetter(t, reads, "b")
	})
}

func TestPostgresRecipePassesACancelOnWhicheverDatabaseIsDown(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		const cancel = "\x00\x00\x00\x10\x04\xd2\x16\x2epid.key."
		cert := harness.NewCA(t).Issue("orders.example.com", "billing.example.com")
		startRecipe(t, "PostgreSQL by name", "tls_automate_names orders.example.com billing.example.com", "",
			"automate orders.example.com billing.example.com", "", "\ttls {", "\ttls "+cert.CertFile+" "+cert.KeyFile+" {")
		for _, address := range []string{"127.0.0.31:5432", "127.0.0.30:5432"} {
			database := harness.ListenOn(t, address, nil, nil)
			harness.Dial(t, "127.0.0.1:5432").Send(cancel)
			database.Accept().Expect(cancel)
			database.Close()
		}
	})
}

func TestServiceNamesRecipeFindsContainersAndPods(t *testing.T) {
	withSystemDNS(t, "options ndots:0\n", func(dns *harness.DNS) {
		const service = "rabbitmq.default.svc.cluster.local."
		dns.Set("app. A 127.0.0.2", "app. A 127.0.0.3", "_amqp._tcp."+service+" SRV 0 100 5672 pod-0."+service, "pod-0."+service+" A 127.0.0.4")
		for address, letter := range map[string]string{"127.0.0.2:8080": "a", "127.0.0.3:8080": "b", "127.0.0.4:5672": "c"} {
			harness.ListenOn(t, address, nil, harness.Greet(letter))
		}
		harness.Start(t, `{
			ioloop {
				127.0.0.1:8080 {
					proxy {
						dynamic a app 8080
						lb_policy least_conn
					}
				}
				127.0.0.1:5672 {
					proxy {
						dynamic srv _amqp._tcp.rabbitmq.default.svc.cluster.local
						health_interval 5s
					}
				}
			}
		}`)
		expectShare(t, harness.Dial(t, "127.0.0.1:8080").Receive(1)+harness.Dial(t, "127.0.0.1:8080").Receive(1), "a", 1, 1)
		harness.Dial(t, "127.0.0.1:5672").Expect("c")
	})
}

func TestHealthStepsFindTheMailServerThatTakesEHLO(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		for address, toEHLO := range map[string]string{"127.0.0.61:25": "421 busy\r\n", "127.0.0.62:25": "250-mail\r\n250 SIZE\r\n"} {
			harness.ListenOn(t, address, nil, afterPROXYHeader(nil, func(conn net.Conn, _ string) {
				io.WriteString(conn, "220 "+address+"\r\n")
				lines := bufio.NewScanner(conn)
				for _, answer := range []string{toEHLO, "221 bye\r\n"} {
					if lines.Scan() {
						io.WriteString(conn, answer)
					}
				}
			}))
		}
		server := harness.Serve(t, `proxy 127.0.0.61:25 127.0.0.62:25 {
			proxy_protocol v1
			health_interval 10s
			health_steps {
				expect "^220 "
				send "EHLO proxy.example.com\r\n"
				expect "^250 "
				send "QUIT\r\n"
				expect ^221
			}
		}`)
		for range 10 {
			harness.Dial(t, server.Addr).Expect("220 127.0.0.62:25")
		}
	})
}

func TestPortRangeRecipeKeepsThePortAndTheMachine(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		for _, host := range []string{"71", "72"} {
			for _, port := range []string{"9000", "9009"} {
				harness.ListenOn(t, "127.0.0."+host+":"+port, nil, harness.Greet(host+port))
			}
		}
		caddy := startRecipe(t, "A range of ports")
		host := harness.Dial(t, "127.0.0.1:9000").Receive(2)
		harness.Dial(t, "127.0.0.1:9009").Expect(host + "9009")
		caddy.Operate("drain", "127.0.0."+host+":{l4.conn.local_port}")
		if other := harness.Dial(t, "127.0.0.1:9009").Receive(2); other == host {
			t.Error("the drained machine got a client")
		}
	})
}
