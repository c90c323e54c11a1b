//go:build linux && interop

package proxy_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestAClientStaysWithOneOfConsulsThirtyInstances(t *testing.T) {
	t.Parallel()
	consul, err := exec.LookPath("consul")
	if err != nil {
		t.Fatal("this test needs consul: micromamba create -p <directory> -c conda-forge consul, and put its bin in PATH")
	}
	harness.InOwnNetwork(t, func() {
		const instances = 30
		config := "disable_update_check = true\n"
		for i := range instances {
			host := fmt.Sprint("127.0.1.", i+1)
			harness.ListenOn(t, fmt.Sprint(host, ":", 9000+i), nil, harness.Greet(string(rune('A'+i))))
			config += fmt.Sprintf("services { id = \"web%d\" name = \"web\" address = %q port = %d }\n", i, host, 9000+i)
		}
		startDaemon(t, harness.Command(t, consul, "agent", "-dev", "-node=test", "-config-file="+harness.WriteFile(t, "web.hcl", config)), "Synced node info")

		overTCP := harness.Recipe(t, "Consul", "caddyfile", "refresh 2s", "refresh 20ms")
		withHold := strings.NewReplacer("tcp/", "", "refresh 20ms", "refresh 20ms\nhold 1m").Replace(overTCP)
		for _, config := range []string{withHold, overTCP} {
			caddy := harness.Start(t, config)
			caddy.WaitMetric(instances, "upstreams_available")
			home := letterOf("127.0.0.1:8080")
			for range 300 {
				if got := letterOf("127.0.0.1:8080"); got != home || got == "" {
					t.Fatalf("the client went from %q to %q", home, got)
				}
			}
			if config == overTCP {
				outputOf(t, harness.Command(t, consul, "maint", "-enable", fmt.Sprint("-service=web", home[0]-'A')))
				caddy.WaitMetric(instances-1, "upstreams_available")
				if got := letterOf("127.0.0.1:8080"); got == home || got == "" {
					t.Errorf("with its instance in maintenance, the client got %q", got)
				}
			}
			caddy.Stop()
		}
	})
}
