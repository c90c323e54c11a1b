//go:build linux && interop

package proxy_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A postgresCluster is a directory of data directories, and the means to run PostgreSQL's programs there.
type postgresCluster struct {
	t        *testing.T
	dir, bin string
	user     *syscall.Credential
}

func newPostgresCluster(t *testing.T) *postgresCluster {
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(versions) == 0 {
		t.Fatal("this test needs PostgreSQL: apt-get install postgresql")
	}
	dir, err := os.MkdirTemp("", "postgres") // t.TempDir's parent admits no other user
	harness.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	c := &postgresCluster{t: t, dir: dir, bin: versions[0]}
	if os.Getuid() == 0 { // as whom PostgreSQL refuses to run
		nobody, err := user.Lookup("nobody")
		harness.Must(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		c.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		harness.Must(t, os.Chown(dir, uid, gid))
	}
	return c
}

func (c *postgresCluster) command(program string, args ...string) *exec.Cmd {
	cmd := harness.Command(c.t, filepath.Join(c.bin, program), args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr.Credential = c.dir, []string{"LC_ALL=C", "PGHOST=127.0.0.1", "PGUSER=test", "PGDATABASE=postgres"}, c.user
	return cmd
}

func (c *postgresCluster) write(name, content string) {
	path := filepath.Join(c.dir, name)
	harness.Must(c.t, os.WriteFile(path, []byte(content), 0o600))
	if c.user != nil {
		harness.Must(c.t, os.Chown(path, int(c.user.Uid), int(c.user.Gid)))
	}
}

func (c *postgresCluster) start(data, address string) (stop func()) {
	return startDaemon(c.t, c.command("postgres", "-D", data, "-h", "127.0.0.1", "-p", harness.Port(address), "-k", "", "-F", "-l"), "ready to accept")
}

func (c *postgresCluster) query(address, sql string) string {
	output, _ := c.command("psql", "--no-psqlrc", "-At", "-p", harness.Port(address), "-c", sql).CombinedOutput()
	return strings.TrimSpace(string(output))
}

func (c *postgresCluster) expectServer(proxy, server string) {
	c.t.Helper()
	if got := c.query(proxy, "SHOW port"); got != harness.Port(server) {
		c.t.Fatalf("a client got %q, want the server at %s", got, server)
	}
}

func TestWritersFollowAPromotedPostgreSQLReplicaAndNeverUseTwoPrimaries(t *testing.T) {
	t.Parallel()
	const heading = "A PostgreSQL primary and its replicas"
	pg, ca := newPostgresCluster(t), harness.NewCA(t)
	first, second, writers, readers := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	outputOf(t, pg.command("initdb", "--no-sync", "--username=test", "-D", "first"))
	cert := ca.Issue("db.test")
	pg.write("first/server.crt", harness.ReadFile(t, cert.CertFile))
	pg.write("first/server.key", harness.ReadFile(t, cert.KeyFile))
	pg.write("first/pg_hba.conf", "host all,replication test all trust\nhostssl all clear all password\nhost all monitor all scram-sha-256\n")
	stopFirst := pg.start("first", first)
	pg.query(first, harness.Recipe(t, heading, "sql")+"CREATE ROLE clear LOGIN PASSWORD 'secret'")
	outputOf(t, pg.command("pg_basebackup", "--no-sync", "--checkpoint=fast", "-R", "-D", "second", "-p", harness.Port(first)))
	pg.start("second", second)

	verified := "health_protocol postgres {\nuser clear\npassword secret\ntls_server_name db.test\ntls_trust_pool file " + ca.File + "\n}"
	expectVerdicts(t, []verdictCase{{first, "health_protocol postgres", ""}, {second, verified, ""}})
	expectVerdicts(t, []verdictCase{
		{first, "health_protocol postgres {\nuser monitor\npassword wrong\n}", "password authentication failed"},
		{second, "health_protocol postgres {\nuser clear\npassword secret\ntls_insecure_skip_verify\n}", "only over verified TLS"},
	})

	config := harness.Recipe(t, heading, "caddyfile", "db1.internal:5432", first, "db2.internal:5432 {", second+" {\nhealth_timeout 1m",
		"\t:5432", writers, "\t:5433", readers, "health_interval 2s", "health_interval 100ms")
	caddy := harness.Start(t, config, "MONITOR_PASSWORD=secret")
	for range 3 {
		pg.expectServer(writers, first)
		pg.expectServer(readers, second)
	}

	// This one's checks get through only when the test lets them, so that they can be counted.
	firstGate, secondGate := newCheckGate(t, first), newCheckGate(t, second)
	counted := harness.Serve(t, proxyWith(firstGate.upstream(), secondGate.upstream(), "health_interval 1ms", "health_timeout 10m",
		"health_protocol postgres {\nuser monitor\npassword secret\nrole primary\n}"))
	firstGate.letOneThrough()
	secondGate.letOneThrough()
	pg.expectServer(counted.Addr, first)

	outputOf(t, pg.command("pg_ctl", "promote", "-D", "second"))
	caddy.WaitLog(second, "several primaries")
	for range 3 {
		pg.expectServer(writers, first)
	}
	stopFirst()
	caddy.WaitLog("upstream " + first + " is down")
	harness.Eventually(t, "writers to move", func() bool { return pg.query(writers, "CREATE TABLE t ()") == "CREATE TABLE" })
	pg.expectServer(writers, second)

	if got := pg.query(counted.Addr, "SHOW port"); got == harness.Port(second) {
		t.Fatal("writers moved with no check, so the count shows nothing")
	}
	firstGate.letOneThrough()
	secondGate.letOneThrough()
	harness.Eventually(t, "writers to move after one check of each", func() bool { return pg.query(counted.Addr, "SHOW port") == harness.Port(second) })
}

// A checkGate is a server's health_port, at which its checks wait.
type checkGate struct {
	server string
	port   *harness.Upstream
}

func newCheckGate(t *testing.T, server string) checkGate {
	return checkGate{server, harness.Listen(t, nil)}
}

func (g checkGate) upstream() string {
	return upstreamWith(g.server, "health_port "+harness.Port(g.port.Addr))
}

// letOneThrough returns when the check has ended.
func (g checkGate) letOneThrough() {
	check := g.port.Accept()
	defer check.Close()
	server, err := net.Dial("tcp", g.server)
	if err != nil {
		return
	}
	defer server.Close()
	go io.Copy(check, server)
	io.Copy(server, check)
}

func TestMariaDBStillTakesLoginsAfterAThousandChecksFromAnotherHost(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		const heading, database = "MariaDB or MySQL", "10.0.2.10:3306"
		// The server counts nothing against a host whose name it cannot look up.
		harness.WithResolvConf(t, "nameserver 10.0.2.1\n")
		dir, ca := t.TempDir(), harness.NewCA(t)
		cert := ca.Issue("db.test")
		options := []string{"--no-defaults", "--datadir=" + dir + "/data", "--innodb-log-file-size=4M"}
		outputOf(t, harness.Command(t, harness.Program(t, "mariadb-install-db", "mariadb-server"), append(options, "--skip-test-db")...))
		onNeighbour(t, "eth1", "10.0.2.1/24", "10.0.2.10/24", func() {
			options = append(options, "--user=root", "--socket="+dir+"/socket", "--plugin-load-add=auth_ed25519", "--ssl-cert="+cert.CertFile, "--ssl-key="+cert.KeyFile)
			daemon := harness.Command(t, harness.Program(t, "mariadbd", "mariadb-server"), options...)
			startDaemon(t, daemon, "ready for connections")
			t.Cleanup(func() { daemon.Process.Kill() }) // it ignores SIGINT
		})
		harness.ServeDNS(t, "10.0.2.1:53")
		client := func(args ...string) string {
			output, _ := harness.Command(t, "mariadb", append([]string{"--no-defaults", "-Ns"}, args...)...).CombinedOutput()
			return strings.TrimSpace(string(output))
		}
		admin := func(sql string) string { return client("-S", dir+"/socket", "-e", sql) }
		logIn := func(port string) string {
			return client("-h127.0.0.1", "-P"+port, "-umonitor", "-psecret", "-e", "SELECT 'in'")
		}
		connections := func() (n int) {
			fmt.Sscanf(admin("SHOW GLOBAL STATUS LIKE 'Connections'"), "Connections %d", &n)
			return n
		}
		expectOutput(t, admin(harness.Recipe(t, heading, "sql")), "")
		// An unknown user is offered the method of one of the real ones.
		var users string
		for i := range 50 {
			users += fmt.Sprintf("CREATE USER u%d IDENTIFIED VIA ed25519 USING PASSWORD('x');", i)
		}
		expectOutput(t, admin(users), "")

		server := harness.Serve(t, proxyWith(upstreamWith(database), "health_protocol mysql", "health_interval 1ms", "health_timeout 1m"))
		before := connections()
		harness.Eventually(t, "a thousand checks", func() bool {
			before++ // our own
			return connections()-before >= 1000
		})
		expectOutput(t, logIn(harness.Port(server.Addr)), "in")
		server.Stop()

		caddy := harness.Start(t, harness.Recipe(t, heading, "caddyfile", "db1.internal:3306", database, "db2.internal:3306 {", "10.0.2.10:1 {\nhealth_interval 20ms"), "MONITOR_PASSWORD=secret")
		expectOutput(t, logIn("3306"), "in")
		admin("SET GLOBAL read_only = ON")
		caddy.WaitLog("upstream "+database+" is down", "not a primary")
		caddy.Stop()

		expectOutput(t, admin("CREATE USER secure IDENTIFIED BY 'secret' REQUIRE SSL"), "")
		const secure, named = "health_protocol mysql {\nuser secure\npassword secret\nrole replica\n", "tls_server_name db.test\n"
		expectVerdicts(t, []verdictCase{{database, secure + named + "tls_trust_pool file " + ca.File + "\n}", ""}}).Stop()
		expectVerdicts(t, []verdictCase{{database, secure + "}", "Access denied"}, {database, secure + named + "}", "unknown authority"}}).Stop()

		// A check that only connects does get this host blocked.
		server = harness.Serve(t, proxyWith(upstreamWith(database), "health_protocol tcp", "health_interval 1ms"))
		before = connections()
		harness.Eventually(t, "two hundred checks", func() bool {
			before++
			return connections()-before >= 200
		})
		if got := logIn(harness.Port(server.Addr)); !strings.Contains(got, "is blocked") {
			t.Errorf("after plain checks a login gave %q, so this test shows nothing", got)
		}
	})
}

func TestARedisCheckLogsInAndTellsTheRole(t *testing.T) {
	t.Parallel()
	start := func(args ...string) string {
		address := harness.FreeAddr(t)
		args = append(args, "--bind", "127.0.0.1", "--port", harness.Port(address), "--save", "", "--dir", t.TempDir(), "--requirepass", "a secret")
		startDaemon(t, harness.Command(t, harness.Program(t, "redis-server", "redis-server"), args...), "Ready to accept")
		return address
	}
	primary, replica := start(), start("--replicaof", "127.0.0.1", harness.Port(harness.FreeAddr(t)))
	check := func(options string) string {
		return "health_protocol redis {\npassword \"a secret\"\n" + options + "\n}"
	}
	expectVerdicts(t, []verdictCase{{primary, check("role primary"), ""}, {replica, check("user default\nrole replica"), ""}})
	expectVerdicts(t, []verdictCase{
		{primary, check("role replica"), "not a replica"},
		{replica, check("role primary"), "not a primary"},
		{primary, check("user nobody"), "password is wrong"},
		{primary, "health_protocol redis", "NOAUTH"},
	})
}
