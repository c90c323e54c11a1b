//go:build linux

package routing_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestARouteKeepsItsNameWhenAnotherIsAddedAboveIt(t *testing.T) {
	t.Parallel()
	upstream := harness.Listen(t, harness.Echo).Addr
	app := "@app regexp ^hi 2\nroute @app {\nproxy " + upstream + "\n}\n"
	server := harness.Serve(t, app)
	if available := server.Metric("upstreams_available", `route="app"`); available != 1 {
		t.Fatalf("the route app has %v upstreams", available)
	}
	server.Reload(server.Config("log\n@ssh ssh\nroute @ssh {\nproxy " + upstream + " " + harness.FreeAddr(t) + "\n}\n" + app))
	server.WaitMetric(2, "upstreams_available", `route="ssh"`)
	server.WaitMetric(1, "upstreams_available", `route="app"`)
	harness.Must(t, server.Visit("hi", "hi"))
	server.WaitLog("ioloop.log.access", `"route":"app"`)
	harness.ExpectLines(t, server.Operate("status", "--json"), `"route":"app"`)
}
