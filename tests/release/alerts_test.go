//go:build linux

package release_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func packaged(name string) string { return filepath.Join(harness.Root(), "packaging", name) }

func TestEveryMetricAndLabelValueInTheAlertRulesExists(t *testing.T) {
	t.Parallel()
	caddy := harness.Start(t, harness.Appf("%s udp/%[1]s {\nproxy %s\n}", harness.FreeAddr(t), harness.FreeAddr(t)))
	metrics := caddy.Get("/metrics")
	uses := regexp.MustCompile(`(caddy_\w+)(?:\{(\w+)=~?"([^"]*)"\})?`).FindAllStringSubmatch(harness.ReadFile(t, packaged("alerts.yml")), -1)
	if len(uses) == 0 {
		t.Fatal("the rules use no metric")
	}
	for _, use := range uses {
		for value := range strings.SplitSeq(use[3], "|") {
			series := `(?m)^` + use[1] + `[ {]`
			if value != "" {
				series += `.*\b` + use[2] + `="` + value + `"`
			}
			if !regexp.MustCompile(series).MatchString(metrics) {
				t.Errorf("no series matches %s", series)
			}
		}
	}
}
