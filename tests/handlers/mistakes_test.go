//go:build linux

package handlers_test

import (
	"strings"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestASecondNextTakesNoClientPastTLS(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	for _, mistake := range []string{"next_twice", "next_again_later"} {
		t.Run(mistake, func(t *testing.T) {
			t.Parallel()
			upstream := harness.Listen(t, harness.Greet("secret"))
			server := harness.Serve(t, "test_faulty "+mistake+"\n"+harness.TLSWithFiles(harness.NewCA(t).Issue("a.test"), "")+"proxy "+upstream.Addr)
			client, err := server.Connect()
			if err == nil { // or else the reset has come already
				harness.Wrap(t, client).ExpectReset()
			}
			server.WaitLog(`"level":"error"`, "the handler test_faulty called Next after", `"id":1`)
			if upstream.Accepted() > 0 {
				t.Error("the client reached the upstream")
			}
		})
	}
}

func TestAConnectionThatItsHandlerHasLeftIsReleasedOnceTheClientCloses(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	var servers []*harness.Server
	for _, mistake := range []string{"forget", "keep_and_forget", "read_and_forget"} {
		server := harness.Serve(t, "log\ntest_faulty "+mistake)
		client := server.Dial()
		client.Send("hi")
		client.Close()
		servers = append(servers, server)
	}
	working := harness.Serve(t, "test_faulty answer_late").Dial()
	working.HalfClose()

	for _, server := range servers {
		server.WaitLog(`"level":"error"`, "a handler left a connection", `"handler":"test_faulty"`, `"id":1`)
		server.WaitLog(`"cause":"handler_error"`)
	}
	working.Expect("late")
	working.ExpectEOF()
}

func TestACoroutinesErrorIsLoggedWithItsConnectionUnlessItIsTheClientsDoing(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	server := harness.Serve(t, "log\ntest_faulty fail")
	for sent, cause := range map[string]string{"": "idle_timeout", "far too long a line": "too_large"} {
		client := server.Dial()
		client.Send(sent)
		client.ExpectReset()
		server.WaitLog(`"cause":"` + cause + `"`)
	}
	server.Dial().Send("query\n")
	server.WaitLog("a handler failed", "the database is down", `"id":3`, `"handler":"test_faulty"`)
	server.Dial().Send("wait\n")
	server.WaitLog(`"id":4`, `"cause":"handler_error"`)
	if logged := server.Logs("a handler failed"); !strings.Contains(logged[0].Text("error"), "database") {
		t.Errorf("a client's fault was logged as an error: %v", logged[0])
	}
}

func TestAHandleThatBlocksIsNamed(t *testing.T) {
	t.Parallel()
	harness.NeedTestModules(t)
	for _, routes := range []string{"test_faulty block", "@a regexp hi 2\nroute @a {\nsubroute {\ntest_upper\ntest_faulty block\n}\n}"} {
		server := harness.Serve(t, routes)
		server.Dial().Send("hi")
		server.WaitLog("slow callback", "main.(*Faulty).Handle (", "faulty.go:", `"id":1`)
	}
}
