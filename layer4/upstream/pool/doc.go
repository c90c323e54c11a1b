// Package pool runs a pool of upstreams, and connects clients to them.
//
// A handler makes a [Pool] from an [upstream.Config], or uses one that is [Declared]. It gets a connection with a [Request],
// and a UDP flow with a [SessionSearch]. What is known of an address belongs to the process, and the [Registry] reports it.
//
// Inside, a backend is an address in the whole process, and a seat is that address in one pool, through reloads.
// A member is a seat's holder under one config, with that config's options.
package pool
