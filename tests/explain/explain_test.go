//go:build linux

package explain_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const manyRoutes = `{
	servers :8443 {
		listener_wrappers {
			ioloop {
				@ssh ssh
				route @ssh {
					limit {
						max_connections_per_ip 1
						max_connection_rate 1/s
					}
					proxy pool ssh
				}
			}
			tls
		}
	}
	ioloop {
		pool ssh 127.0.0.1:22
		:443 {
			@office remote_ip 192.0.2.0/24
			route @office {
				close
			}
			@app tls sni app.test
			route @app {
				proxy 127.0.0.1:1 127.0.0.1:2
			}
			@secure tls alpn mqtt
			route @secure {
				tls /no/such.pem /no/such.key
				subroute {
					@mine test_prefix HI
					route @mine {
						echo
					}
				}
				test_upper
			}
			@mine test_prefix HI
			route @mine {
				proxy 127.0.0.1:{l4.conn.local_port}
			}
			on_silence 50ms {
				proxy 127.0.0.1:25
			}
		}
		udp/:443 {
			@app quic sni app.test
			route @app {
				echo
			}
			@dns dns
			route @dns {
				echo
			}
		}
		127.0.0.1:7000-7009 {
			@web http
			route @web {
				lookup http://127.0.0.1:3/ask
			}
			proxy_protocol
			echo
		}
		127.0.0.2:7000 unix//run/app.sock {
			tls {
				automate db.test
				connection_policy {
					client_auth {
						trust_pool file /no/such.pem
					}
				}
			}
			echo
		}
	}
}
site.test:8443 {
	respond hi
}`

func TestExplainShowsTheWayOfAnImaginedClientAndWhereItStops(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	const query = `\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x00\x00\x01\x00\x01`
	for command, want := range map[string][]string{
		":443 --sni app.test": {
			"tcp 203.0.113.1:", "server :443", "route office: remote_ip says no", "server name app.test", "route app: taken",
			"handler proxy", "Stopped at the handler proxy", "127.0.0.1:1", "127.0.0.1:2", "Last route: app\n",
		},
		"app.test:443 --client 192.0.2.9": {"route office: taken", "handler close", "Last route: office\n"},
		":443 --sni b.test --alpn mqtt --send HI": {
			"route app: tls says no", "route secure: taken", "handler tls", "handler subroute", "route secure/mine: taken", "Last route: secure/mine\n",
		},
		":443 --sni b.test --alpn mqtt --send hi": {
			"route secure/mine: test_prefix says no", "handler test_upper", "route mine: taken", "127.0.0.1:443", "Last route: mine\n",
		},
		":443":                     {"route app: tls waits for input", "silent", "route on_silence: taken", "127.0.0.1:25"},
		":443 --send H":            {"Stopped at the route mine, whose matcher test_prefix needs more input", "Last route: (none)"},
		":443 --send other":        {"route mine: test_prefix says no", "closed with no_route"},
		"udp/:443 --sni app.test":  {"udp 203.0.113.1:", "route app: taken", "Last route: app\n"},
		"udp/:443 --send " + query: {"route app: quic says no", "route dns: taken"},
		`:8443 --send SSH-2.0-x\n`: {"route ssh: taken", "handler limit", "127.0.0.1:22"},
		":8443 --sni site.test":    {"route ssh: ssh says no", "goes to Caddy's sites"},

		`:7009 --send GET\x20/\x20HTTP/1.1\r\nHost:a\r\n\r\n`: {"Stopped at the handler lookup, which would ask another machine", "127.0.0.1:3"},
		`:7009 --client 10.0.0.1 --send \x00\x00`:             {"bad_input", "Stopped at the handler proxy_protocol, which needs"},
		`:7009 --client 10.0.0.1 --send \r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\xff\x03\xe8\x01\xbb`: {
			"the real client is 192.0.2.1:1000", "handler echo",
		},
		"127.0.0.2:7000 --sni db.test": {"certificate", "Stopped at the handler tls, which needs"},
		"unix//run/app.sock":           {"unix client", "Stopped at the handler tls, which has not passed the client on"},
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			expectInOrder(t, explain(t, manyRoutes, strings.Fields(command)...), want...)
		})
	}
}

func TestExplainTellsServersApartByTheirIPVersion(t *testing.T) {
	t.Parallel()
	config := harness.Appf("tcp4/:443 {\nname four\necho\n}\ntcp6/:443 {\nname six\necho\n}\n:80 {\necho\n}")
	for address, want := range map[string]string{"10.0.0.1:443": "four", "tcp4/:443": "four", "[2001:db8::1]:443": "six", "tcp6/:443": "six"} {
		expectInOrder(t, explain(t, config, address), "server "+want)
	}
	_, err := tryExplain(t, config, ":443")
	harness.ExpectError(t, err, "from among tcp4/:443 tcp6/:443\n")
}

func TestExplainWaitsForInputThatAThrottleHoldsBack(t *testing.T) {
	t.Parallel()
	config := harness.Appf(":1 {\n%sroute {\nthrottle {\nlatency 1s\n}\n}\n@ssh ssh\nroute @ssh {\necho\n}\n}", harness.Patient)
	explain(t, config, ":1", "--send", `SSH-2.0-x\n`, "--expect", "ssh")
}

func TestExplainFailsForAnotherRouteThanExpectedAndForABadQuestion(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	explain(t, manyRoutes, ":443", "--sni", "app.test", "--expect", "app")
	explain(t, manyRoutes, ":8443", "--sni", "app.test", "--expect", "")
	for command, want := range map[string]string{
		":443 --sni app.test --expect mine": "the last route is app, not mine",
		":443 --send other --expect mine":   "the last route is (none), not mine",
		":444":                              "does not serve :444 in this config; it has :443 udp/:443",
		":7000":                             "several servers have the port",
		"443":                               "write for example :443",
		":443 --client nobody":              "is not an IP address",
		"udp/:443 --sni a.test --send x":    "either --sni or --send",
	} {
		_, err := tryExplain(t, manyRoutes, strings.Fields(command)...)
		harness.ExpectError(t, err, want)
	}
	_, err := tryExplain(t, harness.Appf(":1 {\necho\necho\n}"), ":1")
	harness.ExpectError(t, err, "server :1: route default: echo comes after echo")
}

func TestExplainWritesBindsAndDialsNothing(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	taken, bystander := harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo)
	home, temporary := t.TempDir(), t.TempDir()
	config := strings.NewReplacer("TAKEN", taken.Addr, "PEER", bystander.Addr, "HOME", home).Replace(`{
		acme_ca http://PEER/directory
		log {
			output file HOME/caddy.log
		}
		ioloop {
			cluster shared
			pool unused {
				upstream PEER
				dynamic a name.test 80 {
					resolvers tcp/PEER
				}
				health_interval 10ms
			}
			TAKEN {
				log
				tls {
					automate db.test
					connection_policy {
						insecure_secrets_log HOME/secrets
					}
				}
				tee {
					proxy PEER
				}
				test_notify PEER HOME/notified
				proxy PEER {
					health_interval 10ms
				}
			}
		}
	}
	localhost:8443 {
		log {
			output file HOME/site.log
		}
		acme_server
		reverse_proxy PEER {
			health_uri /
		}
	}`)
	cmd := harness.Command(t, harness.Binary(t), "ioloop", "explain", taken.Addr, "--sni", "db.test", "--config", harness.WriteFile(t, "Caddyfile", config))
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "TMPDIR=" + temporary, "GORACE=atexit_sleep_ms=0"}
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil || stderr.Len() > 0 {
		t.Errorf("got %v and the log %s", err, &stderr)
	}
	expectInOrder(t, string(output), "handler tls", "handler tee", "handler test_notify", "Stopped at the handler proxy")

	harness.Must(t, harness.Visit(bystander.Addr, nil, "a", "a")) // so that any earlier connection has been accepted
	if n := bystander.Accepted() - 1; n > 0 {
		t.Errorf("it made %d connections", n)
	}
	for _, directory := range []string{home, temporary} {
		if left, _ := os.ReadDir(directory); len(left) > 0 {
			t.Errorf("it left %s", filepath.Join(directory, left[0].Name()))
		}
	}
}

func routesBy(condition string, n int) string {
	var routes strings.Builder
	for i := range n {
		fmt.Fprintf(&routes, "@r%d "+condition+"\nroute @r%[1]d {\nproxy 127.0.0.1:%[2]d\n}\n", i, 1000+i)
	}
	return harness.Appf(":443 {\n%s}", routes.String())
}

func TestExplainGivesOneLineToRoutesThatAnIndexPassesOver(t *testing.T) {
	t.Parallel()
	output := explain(t, routesBy("tls sni h%[1]d.test", 100), ":443", "--sni", "h70.test")
	expectInOrder(t, output, "70 routes by name, from r0 to r69: tls says no\n", "route r70: taken", "127.0.0.1:1070")
}

func BenchmarkExplainFiveThousandRoutes(b *testing.B) {
	harness.Binary(b)
	for name, condition := range map[string]string{"indexed": "tls sni h%[1]d.test", "asked": "vars {l4.tls.server_name} h%[1]d.test"} {
		config := routesBy(condition, 5000)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				explain(b, config, ":443", "--sni", "h4999.test", "--expect", "r4999")
			}
		})
	}
}
