package matchers_test

import (
	"fmt"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/layer4test"
	"github.com/caddy-ioloop/ioloop/layer4/matchers"
)

// A matcher is asked again as input arrives, and decides as early as it can.
func ExampleSSH() {
	verdicts := map[layer4.Verdict]string{layer4.Yes: "yes", layer4.No: "no", layer4.NeedMore: "need more"}
	for _, peeked := range []string{"SS", "SSH-2.0-OpenSSH", "G"} {
		client := &layer4test.NewConn(nil, "192.0.2.1:1000").Client
		fmt.Printf("%s: %s\n", peeked, verdicts[new(matchers.SSH).Match(client, []byte(peeked))])
	}
	// Output:
	// SS: need more
	// SSH-2.0-OpenSSH: yes
	// G: no
}
