package wrapper_test

import (
	"fmt"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestFailedReloadsLeaveASharedUnixSocketFitForTheNext(t *testing.T) {
	t.Parallel()
	address, taken := harness.UnixAddr(t), harness.Listen(t, nil).Addr
	config := func(handler string) string {
		return fmt.Sprintf("{\nservers {\nlistener_wrappers {\nioloop {\n%s\n}\n}\n}\n}\nhttp:// {\nbind %s\n}\n",
			handler, address)
	}
	caddy := harness.Start(t, config("echo"))
	before := caddy.Descriptors()

	// Caddy starts its apps in any order, so it takes several tries to be sure that the socket was opened first.
	bad := harness.WithGlobalOptions("ioloop {\n"+taken+"\n}", config("close"))
	for range 20 {
		harness.ExpectError(t, caddy.TryReload(bad), "address already in use")
		harness.Must(t, harness.Visit(address, nil, "hello", "hello"))
	}
	harness.Eventually(t, "no more than one spare descriptor", func() bool { return caddy.Descriptors() <= before+1 })

	caddy.Reload(config("reverse_echo lines"))
	harness.Must(t, harness.Visit(address, nil, "hello\n", "olleh\n"))
	harness.Eventually(t, "the spare descriptor to be closed", func() bool { return caddy.Descriptors() <= before })
}
