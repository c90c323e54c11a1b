//go:build linux

package meter

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
)

func counted(t *testing.T) float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(linesTotal)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	return families[0].GetMetric()[0].GetCounter().GetValue()
}

func TestLinesAreCountedAndGoOnUnchanged(t *testing.T) {
	server := layer4test.NewServer(t, "meter {\n label {l4.conn.remote_ip} \n}")
	before := counted(t)
	if got := server.Run("one\nt", "wo\nthr", "ee"); got.Rest != "one\ntwo\nthree" {
		t.Errorf("got %v", got)
	}
	if lines := counted(t) - before; lines != 2 {
		t.Errorf("counted %v lines, want 2", lines)
	}
}
