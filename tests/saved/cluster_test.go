//go:build linux

package saved_test

import (
	"os"
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func inCluster(storage, address string, upstreams ...string) string {
	app := harness.Appf("cluster edge\n%s {\nproxy %s {\nlb_policy first\n}\n}", address, strings.Join(upstreams, " "))
	return harness.WithGlobalOptions("storage file_system "+storage, app)
}

type instance struct {
	*harness.Caddy
	address, config string
}

func startCluster(t *testing.T, n int, storage string, upstreams ...string) (all []*instance) {
	for range n {
		address := harness.FreeAddr(t)
		config := inCluster(storage, address, upstreams...)
		all = append(all, &instance{harness.Start(t, config), address, config})
	}
	return all
}

func TestOneDrainEmptiesThreeInstancesThatRestartMeanwhile(t *testing.T) {
	t.Parallel()
	a, b := greeter(t, "a"), greeter(t, "b")
	all := startCluster(t, 3, t.TempDir(), a.Addr, b.Addr)
	var clients []*harness.Conn
	for _, in := range all {
		clients = append(clients, harness.Dial(t, in.address))
		clients[len(clients)-1].Expect("a")
	}
	wait := all[0].Command("ioloop", "drain", a.Addr, "--wait")
	var printed strings.Builder
	wait.Stdout, wait.Stderr = &printed, &printed
	harness.Must(t, wait.Start())
	ended := make(chan error, 1)
	go func() { ended <- wait.Wait() }()
	all[2].WaitLog("the cluster is draining an upstream", a.Addr)

	// One comes back with no file, as a new container does. The other is the one that the command asks.
	all[1].Kill()
	harness.Must(t, os.RemoveAll(all[1].Home+"/.local/share/caddy"))
	all[0].Kill()
	for _, in := range all[:2] {
		in.Caddy = in.StartAgain(in.config)
	}
	for _, in := range all {
		harness.Dial(t, in.address).Expect("b")
	}
	harness.Eventually(t, "status to list each instance once", func() bool {
		var status struct{ Settings struct{ Instances []any } }
		all[0].GetJSON("/ioloop/status", &status)
		return len(status.Settings.Instances) == 3
	})
	harness.ExpectLines(t, all[0].Operate("status"), all[1].AdminAddr(), all[2].AdminAddr())
	if len(ended) > 0 {
		t.Fatalf("the command has ended with a connection open: %s", &printed)
	}

	clients[2].Close()
	if err := harness.Receive(t, "the drain to end", ended); err != nil {
		t.Fatalf("%v: %s", err, &printed)
	}
	harness.ExpectLines(t, printed.String(), "has no connections left")
}

func TestFailingStorageFailsTheCheckAndCommandsAreSharedLater(t *testing.T) {
	t.Parallel()
	a, storage := greeter(t, "a"), t.TempDir()
	all := startCluster(t, 2, storage, a.Addr)
	all[0].Operate("status", "--check")
	// A folder in its place makes the polled key unreadable.
	changed := storage + "/ioloop/clusters/edge/changed"
	harness.Must(t, os.MkdirAll(changed, 0o700))

	printed, err := all[0].Command("ioloop", "ban", "127.0.0.2").CombinedOutput()
	harness.Must(t, err)
	harness.ExpectLines(t, string(printed), "^Warning: .* will be shared later: the storage of cluster edge fails", "^Banned 127.0.0.2")
	if greetingFrom("127.0.0.2", all[0].address) != "" || greetingFrom("127.0.0.2", all[1].address) != "a" {
		t.Error("want the ban in force on the first instance alone")
	}
	if _, err := all[0].Run("ioloop", "status", "--check"); err == nil {
		t.Error("the check passes")
	}

	harness.Must(t, os.Remove(changed))
	all[1].WaitLog("the cluster has banned", "127.0.0.2")
	if greetingFrom("127.0.0.2", all[1].address) != "" {
		t.Error("the ban is not in force on the second instance")
	}
}

func TestClusterNameThatIsNoKeyIsRefused(t *testing.T) {
	t.Parallel()
	harness.ExpectError(t, harness.Validate(t, harness.Appf("cluster ../edge\n:9000 {\necho\n}")), `"../edge" is not a name`)
}
