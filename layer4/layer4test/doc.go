// Package layer4test runs handlers, filters and matchers in a unit test, with no
// Caddy process. A [Server] has real loops and the real router, and its
// connections are in memory, so input arrives in exactly the pieces that a test gives.
//
//	func TestShout(t *testing.T) {
//		server := layer4test.NewServer(t, "shout")
//		if got := server.RunEveryCut("one\ntwo"); got.Output != "ONE\nTWO" {
//			t.Errorf("got %+v", got)
//		}
//	}
//
// A module is found by its name, so the test must import its package. Those that
// need another of Caddy's apps, as tls does, or [layer4.Loops], need a real Caddy.
package layer4test
