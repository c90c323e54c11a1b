// Package upstream describes the servers that clients are sent to.
//
// A [Config] lists upstreams. Its [Source]s find more, its [HealthCheck] judges them, and its [Policy] chooses among them:
// those three are Caddy modules. A config that has been checked is a [Plan], which package pool runs.
package upstream
