//go:build linux && interop

package proxy_test

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// startFTP serves one file, who, which has the letter.
func startFTP(t *testing.T, host, letter string) {
	files := filepath.Dir(harness.WriteFile(t, "who", letter+"\n"))
	config := harness.WriteFile(t, "vsftpd.conf", harness.Recipe(t, "FTP", "ini", "203.0.113.10", "127.0.0.1")+fmt.Sprintf(`listen=YES
listen_address=%s
listen_port=2121
run_as_launching_user=YES
anonymous_enable=YES
no_anon_password=YES
anon_world_readable_only=NO
anon_root=%s
seccomp_sandbox=NO
isolate=NO
isolate_network=NO
`, host, files))
	startDaemon(t, harness.Command(t, harness.Program(t, "vsftpd", "vsftpd"), config), "")
	harness.Eventually(t, "vsftpd to listen", func() bool {
		conn, err := net.Dial("tcp", host+":2121")
		return err == nil && conn.Close() == nil
	})
}

func TestFTPRecipeKeepsARealSessionThroughADrainANewBackendAndAReload(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		startFTP(t, "127.0.0.2", "a")
		startFTP(t, "127.0.0.3", "b")
		config := func(upstreams string) string {
			return harness.Recipe(t, "FTP", "caddyfile", "10.0.0.1:21 10.0.0.2:21", upstreams, "\t:21", "\t127.0.0.1:2121", "\t:30000", "\t127.0.0.1:30000")
		}
		caddy := harness.Start(t, config("127.0.0.2:2121"))
		connect := func() (download func(want string), end func()) {
			ask, end := converse(t, harness.Command(t, harness.Program(t, "lftp", "lftp"), "--norc"))
			setUp := "set net:max-retries 1; set cmd:fail-exit yes; set cache:enable no; set ftp:ssl-allow no; open -p 2121 127.0.0.1; "
			return func(want string) {
				t.Helper()
				expectOutput(t, strings.TrimSpace(ask(setUp+"cat who")), want)
				setUp = ""
			}, end
		}

		download, end := connect()
		download("a")
		caddy.Reload(config("127.0.0.3:2121 127.0.0.2:2121"))
		caddy.WaitMetric(2, "upstreams_available")
		download("a")
		caddy.Operate("drain", "127.0.0.2:2121")
		download("a")
		caddy.Reload(config("127.0.0.3:2121"))
		download("a")
		if sessions := caddy.Metric("connections_total", `server="127.0.0.1:2121"`); sessions != 1 {
			t.Errorf("the client made %v sessions", sessions)
		}
		end()

		caddy.WaitMetric(0, "upstream_connections")
		download, end = connect()
		download("b")
		end()
	})
}
