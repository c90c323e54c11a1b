// Package ioloop adds the ioloop app, with all its handlers and matchers, to a build of Caddy.
package ioloop

import (
	// Each of these registers its modules with Caddy.
	_ "github.com/caddy-ioloop/ioloop/admin"
	_ "github.com/caddy-ioloop/ioloop/admin/page"
	_ "github.com/caddy-ioloop/ioloop/admin/ready"
	_ "github.com/caddy-ioloop/ioloop/handlers/closer"
	_ "github.com/caddy-ioloop/ioloop/handlers/echo"
	_ "github.com/caddy-ioloop/ioloop/handlers/fetch"
	_ "github.com/caddy-ioloop/ioloop/handlers/limit"
	_ "github.com/caddy-ioloop/ioloop/handlers/lookup"
	_ "github.com/caddy-ioloop/ioloop/handlers/postgrestls"
	_ "github.com/caddy-ioloop/ioloop/handlers/proxy"
	_ "github.com/caddy-ioloop/ioloop/handlers/proxyprotocol"
	_ "github.com/caddy-ioloop/ioloop/handlers/reverseecho"
	_ "github.com/caddy-ioloop/ioloop/handlers/socks5"
	_ "github.com/caddy-ioloop/ioloop/handlers/starttls"
	_ "github.com/caddy-ioloop/ioloop/handlers/subroute"
	_ "github.com/caddy-ioloop/ioloop/handlers/tee"
	_ "github.com/caddy-ioloop/ioloop/handlers/throttle"
	_ "github.com/caddy-ioloop/ioloop/handlers/tls"
	_ "github.com/caddy-ioloop/ioloop/handlers/vars"
	_ "github.com/caddy-ioloop/ioloop/layer4/app"
	_ "github.com/caddy-ioloop/ioloop/layer4/matchers"
)
