//go:build interop

package proxy_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestTheLoadFollowsDnsmasqsRecordsAndOutlastsIt(t *testing.T) {
	t.Parallel()
	_, port := letteredHosts(t, 3)
	resolver, byA, bySRV := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	startDnsmasq := func(hosts ...int) (stop func()) {
		args := []string{
			"--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/test/",
			"--bind-interfaces", "--listen-address=127.0.0.1", "--port=" + harness.Port(resolver),
		}
		for _, host := range hosts {
			args = append(args, fmt.Sprintf("--host-record=app.test,127.0.0.%d", host), fmt.Sprintf("--host-record=h%d.test,127.0.0.%[1]d", host),
				fmt.Sprintf("--srv-host=_app._tcp.test,h%d.test,%s", host, port))
		}
		return startDaemon(t, harness.Command(t, harness.Program(t, "/usr/sbin/dnsmasq", "dnsmasq-base"), args...), "started")
	}
	server := func(address, source string) string {
		return address + " {\n" + proxyWith("dynamic "+source+" {\nrefresh 50ms\n}", "resolvers "+resolver, "lb_policy round_robin") + "\n}\n"
	}
	stop := startDnsmasq(2, 3)
	caddy := harness.Start(t, harness.Appf("%s", server(byA, "a app.test "+port)+server(bySRV, "srv _app._tcp.test")))

	var lock sync.Mutex
	got := map[string]string{}
	storm := harness.StartStorm(t, 8, func() error {
		for _, address := range []string{byA, bySRV} {
			letter := letterOf(address)
			if letter == "" {
				return fmt.Errorf("a client of %s got no upstream", address)
			}
			lock.Lock()
			got[address] += letter
			lock.Unlock()
		}
		return nil
	})
	awaitLoadOn := func(letters string) {
		harness.Eventually(t, "the load to be on "+letters, func() bool {
			storm.Await(100)
			lock.Lock()
			defer lock.Unlock()
			defer clear(got)
			for _, seen := range got {
				if strings.Trim(seen, letters) != "" || strings.ContainsFunc(letters, func(letter rune) bool { return !strings.ContainsRune(seen, letter) }) {
					return false
				}
			}
			return len(got) == 2
		})
	}
	awaitLoadOn("ab")
	stop()
	stop = startDnsmasq(3, 4)
	awaitLoadOn("bc")

	failures := len(caddy.Logs("does not resolve"))
	stop()
	harness.Eventually(t, "both sources to fail", func() bool {
		storm.Await(20)
		return len(caddy.Logs("does not resolve")) >= failures+2
	})
	storm.Await(500)
	awaitLoadOn("bc")
}

func TestNoWriteReachesARedisReplicaThroughAStartAReloadAndAFailover(t *testing.T) {
	t.Parallel()
	cli := func(address string, args ...string) string {
		args = append([]string{"-h", "127.0.0.1", "-p", harness.Port(address)}, args...)
		return outputOf(t, harness.Command(t, harness.Program(t, "redis-cli", "redis-tools"), args...))
	}
	primary, replica, front := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	start := func(address string, args ...string) (stop func()) {
		args = append(args, "--bind", "127.0.0.1", "--port", harness.Port(address), "--save", "", "--dir", t.TempDir(), "--repl-diskless-sync-delay", "0")
		return startDaemon(t, harness.Command(t, harness.Program(t, "redis-server", "redis-server"), args...), "Ready to accept connections")
	}
	stopPrimary := start(primary)
	start(replica, "--replicaof", "127.0.0.1", harness.Port(primary))
	config := func(expect string) string {
		return fmt.Sprintf(`{
			ioloop {
				%s {
					proxy %s %s {
						lb_policy first
						lb_try_duration 1m
						health_interval 100ms
						health_timeout 2s
						health_fall 3
						health_send "INFO replication\r\n"
						health_expect %s
						close_if_unhealthy
					}
				}
			}
		}`, front, replica, primary, expect)
	}
	caddy := harness.Start(t, config("role:master"))

	var failingOver atomic.Bool
	storm := harness.StartStorm(t, 4, func() error {
		during := failingOver.Load()
		if err := harness.Visit(front, nil, "INCR n\r\n", ":"); !during && !failingOver.Load() {
			return err
		}
		return nil
	})
	storm.Await(100)
	caddy.Reload(config(`role:master\r`))
	storm.Await(300)
	if stats := cli(replica, "info", "errorstats"); strings.Contains(stats, "READONLY") {
		t.Fatalf("writes reached the replica: %s", stats)
	}

	failingOver.Store(true)
	stopPrimary()
	cli(replica, "replicaof", "no", "one")
	caddy.WaitLog("upstream " + replica + " is up")
	failingOver.Store(false)
	storm.Await(100)
	expectOutput(t, cli(front, "set", "promoted", "yes")+cli(replica, "get", "promoted"), "OK\nyes\n")
}

func TestPsqlReachesATLSOnlyDatabaseByNameAndCancelsAQuery(t *testing.T) {
	t.Parallel()
	ca, front := harness.NewCA(t), harness.FreeAddr(t)
	cert := ca.Issue("orders.example.com", "billing.example.com")
	databases := map[string]string{"orders": startPostgres(t, cert, "hostssl"), "billing": startPostgres(t, cert, "hostssl")}
	secure := func(name string) string {
		return "route @" + name + " {\n" + proxyWith(upstreamWith(databases[name], "postgres_tls", "tls_trust_pool file "+ca.File, "tls_server_name "+name+".example.com"))
	}
	harness.Start(t, harness.Recipe(t, "PostgreSQL by name", "caddyfile",
		"tls_automate_names orders.example.com billing.example.com", "", "automate orders.example.com billing.example.com", "",
		"\ttls {", "\ttls "+cert.CertFile+" "+cert.KeyFile+" {", "\t:5432 {", front+" {\nmatching_timeout 1m",
		"route @orders {\n\t\t\t\tproxy 10.0.0.30:5432", secure("orders"), "route @billing {\n\t\t\t\tproxy 10.0.0.31:5432", secure("billing"),
		"10.0.0.30:5432", databases["orders"], "10.0.0.31:5432", databases["billing"]))

	for name, database := range databases {
		args := func(query string) []string {
			return []string{
				"--no-psqlrc", "--no-align", "--tuples-only", "--command", query, "host=" + name + ".example.com hostaddr=127.0.0.1 port=" + harness.Port(front) +
					" user=test dbname=postgres sslmode=verify-full gssencmode=disable sslrootcert=" + ca.File,
			}
		}
		psql := harness.Program(t, "psql", "postgresql")
		ask := func(query string) string { return outputOf(t, harness.Command(t, psql, args(query)...)) }
		expectOutput(t, ask("select ssl, inet_server_port() from pg_stat_ssl where pid = pg_backend_pid()"), "t|"+harness.Port(database)+"\n")

		var complaint bytes.Buffer
		sleeper, ended := harness.Command(t, psql, args("select pg_sleep(600)")...), make(chan error, 1)
		sleeper.Stderr = &complaint
		harness.Must(t, sleeper.Start())
		go func() { ended <- sleeper.Wait() }()
		harness.Eventually(t, "the query to run", func() bool { return ask("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == "1\n" })
		harness.Must(t, sleeper.Process.Signal(syscall.SIGINT))
		if harness.Receive(t, "psql to end", ended); !strings.Contains(complaint.String(), "canceling statement due to user request") {
			t.Errorf("psql for %s said %q", name, &complaint)
		}
	}
}

// runIP starts ip from the caller's own thread, whose network it must change.
func runIP(t *testing.T, commands ...string) {
	t.Helper()
	for _, command := range commands {
		if output, err := harness.Command(t, harness.Program(t, "ip", "iproute2"), strings.Fields(command)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", command, err, output)
		}
	}
}

// onNeighbour runs f in a new network at the far end of a link, which has the given name and address at this end.
// The sockets that f opens stay there.
func onNeighbour(t *testing.T, link, nearAddress, farAddress string, f func()) {
	runtime.LockOSThread() // never unlocked, so that the thread ends with the test
	home, err := os.Open("/proc/thread-self/ns/net")
	harness.Must(t, err)
	defer home.Close()
	harness.Must(t, unix.Unshare(unix.CLONE_NEWNET))
	far, err := os.Open("/proc/thread-self/ns/net")
	harness.Must(t, err)
	t.Cleanup(func() { far.Close() })
	runIP(t, fmt.Sprintf("link add far type veth peer name %s netns /proc/%d/fd/%d", link, os.Getpid(), home.Fd()), "addr add "+farAddress+" dev far", "link set far up")

	harness.Must(t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
	runIP(t, "addr add "+nearAddress+" dev "+link, "link set "+link+" up")
	harness.Must(t, unix.Setns(int(far.Fd()), unix.CLONE_NEWNET))
	f()
	harness.Must(t, unix.Setns(int(home.Fd()), unix.CLONE_NEWNET))
}

const transparentRecipe = "The client's own address at the upstream"

func TestAnUpstreamInAnotherNetworkSeesTheClientsAddressThroughTransparent(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		rules := func(script string) (commands []string) {
			for line := range strings.Lines(script) {
				if command, ok := strings.CutPrefix(line, "ip "); ok {
					commands = append(commands, command)
				}
			}
			return commands
		}
		ours, theirs, _ := strings.Cut(harness.Recipe(t, transparentRecipe, "sh"), "# On the upstream")
		onNeighbour(t, "eth1", "10.0.2.1/24", "10.0.2.10/24", func() {
			runIP(t, rules(theirs)...)
			harness.ListenOn(t, "10.0.2.10:3306", nil, func(conn net.Conn) { harness.Greet(conn.RemoteAddr().String())(conn) })
		})
		runIP(t, rules(ours)...)
		caddy := harness.Start(t, harness.Recipe(t, transparentRecipe, "caddyfile", "transparent", "transparent\nhealth_protocol tcp\nhealth_interval 1h"))

		onNeighbour(t, "eth0", "10.0.1.1/24", "10.0.1.77/24", func() {
			client := harness.Dial(t, "10.0.1.1:3306")
			client.Expect("10.0.1.77:")
			client.Receive(len("40000"))
			harness.Must(t, harness.Transfer(client, 1<<20, 1))
		})
		harness.Dial(t, "[::1]:3306").ExpectClosed()
		caddy.WaitLog("refused", "not of the client's IP version")
	})
}

func TestTransparentDoesNotStartWithoutItsCapability(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the test
		for _, capability := range []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW} {
			harness.Must(t, unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0))
		}
		_, err := harness.TryStart(t, harness.Recipe(t, transparentRecipe, "caddyfile"))
		harness.ExpectError(t, err, "server :3306, route default", "CAP_NET_ADMIN")
	})
}
