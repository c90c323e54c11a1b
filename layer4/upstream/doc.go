// Package upstream connects clients to other servers.
//
// A [Pool] is the upstreams that one handler chooses
// from, and a [Search] finds one of them for a client. What is known about an
// address belongs to the process: [Upstreams] reports it, and [SetDraining] changes it.
package upstream
