//go:build linux

// Package harness drives a real caddy process from a test.
//
//	func TestEchoAnswers(t *testing.T) {
//		t.Parallel()
//		harness.EachTransport(t, func(t *testing.T, transport harness.Transport) {
//			client := transport.Serve(t, "reverse_echo").Dial()
//			client.Send("hello")
//			client.Expect("olleh")
//		})
//	}
//
// [Serve] and [Transport.Serve] run one server block, [Start] runs any config, and [Validate], [Adapt] and [Run] run a
// command to its end. Whatever a helper opens is closed when its test ends.
//
// A helper that returns no error fails the test, and belongs on the test's goroutine. One that returns an error may
// be called from any.
//
// Caddy is built once for all test packages. Set IOLOOP_CADDY to the absolute path of a binary to test that one instead.
package harness
