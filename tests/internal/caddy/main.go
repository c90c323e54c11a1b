// Command caddy is the binary that the end-to-end tests drive: what xcaddy would build, without the wait.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddy-ioloop/ioloop"
)

func main() {
	caddycmd.Main()
}
