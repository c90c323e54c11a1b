package directive_test

import (
	"fmt"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

func Example() {
	var greeting string
	var times int
	err := directive.Read(caddyfile.NewTestDispenser(`greet {
		greeting "good day"
		times 3
	}`)).OnlyOptions(directive.Options{"greeting": directive.String(&greeting), "times": directive.Count(&times)})
	fmt.Println(greeting, times, err)
	// Output: good day 3 <nil>
}
