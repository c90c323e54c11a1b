//go:build linux

package routing_test

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestMatchingTimeoutNamesTheRouteThatWaited(t *testing.T) {
	t.Parallel()
	server := harness.Serve(t, "@a ssh\nroute @a {\nclose\n}\nsubroute {\nmatching_timeout 500ms\n"+
		"@b regexp one.play 28\nroute @b {\nclose\n}\necho\n}")
	client := server.Dial()
	client.Send("hi")
	client.ExpectEOF()
	entry := server.WaitLog("a client sent too little to choose a route")
	if got := entry.Text("error"); !strings.Contains(got, "route default/b (regexp) still needed more input after 500ms and 2 bytes") {
		t.Errorf("got %q", got)
	}
}
