//go:build linux

package explain_test

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestTraceSaysThatAConnectionWasMadeInAdvance(t *testing.T) {
	t.Parallel()
	u := harness.Listen(t, harness.Echo)
	server := harness.Serve(t, "proxy "+u.Addr+" {\npreconnect 2\n}")
	w := watch(t, server.Caddy)
	harness.Eventually(t, "the line in a trace", func() bool {
		harness.Must(t, server.Visit("hello", "hello"))
		return strings.Contains(w.readUntil(": connected"), "upstream "+u.Addr+": took a connection that was made in advance")
	})
}
