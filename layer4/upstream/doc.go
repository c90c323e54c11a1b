// Package upstream connects clients to other servers.
//
// A [Pool] has upstreams. Its [Source]s find them, its [HealthCheck] judges them, and its [Policy] chooses among them:
// those three are Caddy modules. A handler gets a connection with a [Request]. What is known of an address belongs
// to the process, and the [Registry] reports it.
//
// Inside, a backend is an address in the whole process, and a seat is that address in one pool, through reloads.
// A member is a seat's holder under one config, with that config's options.
package upstream
