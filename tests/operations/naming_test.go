package operations_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// expectFields takes "" for a field that must be absent.
func expectFields(t *testing.T, entry harness.Entry, want map[string]string) {
	t.Helper()
	for field, value := range want {
		if entry.Text(field) != value || value == "" && entry[field] != nil {
			t.Errorf("want %s=%q in %v", field, value, entry)
		}
	}
}

func TestNameStandsForTheAddressesInLogsMetricsAndCommands(t *testing.T) {
	t.Parallel()
	own, shared, upstream := harness.FreeAddr(t), harness.FreeAddr(t), harness.Listen(t, harness.Echo)
	caddy := harness.Start(t, fmt.Sprintf(`{
		ioloop {
			%s {
				name "main db"
				log
				proxy %s
			}
		}
		servers %s {
			listener_wrappers {
				ioloop {
					name db
					log
					echo
				}
			}
		}
	}
	http://:%s {
		bind 127.0.0.1
	}`, own, upstream.Addr, shared, harness.Port(shared)))

	clients := map[string]*harness.Conn{"main db": harness.Dial(t, own), "db": harness.Dial(t, shared)}
	for name, client := range clients {
		client.Send("x")
		client.Expect("x")
		caddy.WaitMetric(1, "connections_open", `server="`+name+`"`)
	}
	harness.ExpectLines(t, caddy.Operate("status"), `^main db +1 `, `^db +1 `, `^main db route default `)
	harness.ExpectLines(t, caddy.Operate("connections", "--server", own), ` main db `)
	if printed := caddy.Operate("ban", "192.0.2.1"); strings.Contains(printed, "do not cover") {
		t.Errorf("a wrapper with a name is taken for none: %s", printed)
	}
	for _, name := range []string{"db", "main db"} {
		harness.ExpectLines(t, caddy.Operate("close", "--server", name), "^Closed 1 connection")
		expectFields(t, accessEntryOf(caddy, clients[name]), map[string]string{"server": name, "closed_by": "ioloop"})
	}
}

func TestMistakesInNameAndLogAppendAreExplained(t *testing.T) {
	t.Parallel()
	caddy, a, b := harness.Start(t, harness.Appf("")), harness.FreeAddr(t), harness.FreeAddr(t)
	for lines, want := range map[string]string{
		"name db":                          `the name "db" is also that of the server on ` + a,
		"name \"a\tb\"":                    "cannot be printed",
		"log_append k v":                   "add the line log",
		"log\nlog_append k":                "takes a key and a value",
		"log\nlog_append cause v":          "has a field cause of its own",
		"log\nlog_append k {l4.conn.di}":   "did you mean {l4.conn.id}",
		"log\nlog_append k {l4.tls.proto}": "needs the tls handler",
		"log_append k 1\nlog_append k 2":   "k is given twice",
	} {
		harness.ExpectError(t, caddy.TryReload(harness.Appf("%s {\nname db\necho\n}\n%s {\n%s\necho\n}", a, b, lines)), want)
	}
}

func TestAccessLogSaysWhoClosedAndHowTheUpstreamWasReached(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, nil)
	server := harness.Serve(t, fmt.Sprintf("log\n@none remote_ip 192.0.2.1\nroute @none {\nclose\n}\nsubroute {\ntee {\necho\n}\nproxy %s %s {\nlb_policy first\n}\n}",
		harness.FreeAddr(t), upstream.Addr))
	for i, side := range []string{"client", "upstream"} {
		client, peer := server.Dial(), upstream.Accept()
		peer.Send("a")
		client.Expect("a")
		first, second := client, peer
		if side == "upstream" {
			first, second = peer, client
		}
		first.HalfClose()
		second.ExpectEOF()
		second.HalfClose()

		entry := accessEntryOf(server.Caddy, client)
		expectFields(t, entry, map[string]string{
			"closed_by": side, "route": "default/default", "local_port": harness.Port(server.Addr), "network": "tcp",
			"retries": []string{"1", ""}[i], "tls_version": "", "client_subject": "",
		})
		if entry.Number("dial_duration") <= 0 {
			t.Errorf("no dial_duration in %v", entry)
		}
	}
}

func TestAccessLogHasTheClientsTLSAndTheAppendedFields(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server := harness.Serve(t, `log
		log_append city Zürich
		log_append who "{l4.tls.client.san.dns_names.0} at {l4.conn.local_addr}"
		log_append alpn {l4.tls.proto}
		`+harness.TLSWithFiles(ca.Issue("db.test"), "connection_policy {\nclient_auth {\nmode require\n}\n}")+"echo")
	client := harness.DialTLS(t, server.Addr, ca.Client("db.test", ca.Issue("alice")))
	client.Send("x")
	client.Expect("x")
	client.Close()
	expectFields(t, accessEntryOf(server.Caddy, client), map[string]string{
		"tls_version": "tls1.3", "client_subject": "CN=alice", "city": "Zürich", "who": "alice at " + server.Addr,
		"alpn": "", "dial_duration": "", "retries": "", "route": "default",
	})
}

func TestVersionNamesIoloopCaddyAndGo(t *testing.T) {
	t.Parallel()
	printed, err := harness.Run(t, "ioloop", "version")
	harness.Must(t, err)
	harness.ExpectLines(t, printed, `^ioloop \S`, `^Caddy +v2\.\d+`, `^Go +`+runtime.Version()[:len("go1.")])
}
