// Package tests holds the end-to-end tests, which drive a real caddy process through internal/harness.
//
// Each folder has one subject:
//
//	config      Caddyfiles, their errors, and the stored JSON in testdata
//	docs        the manual's examples, links and cited tests
//	fetch       fetch and lookup
//	handlers    reverse_echo and the small handlers
//	limits      connection limits, timeouts, memory and descriptors
//	operations  logs, metrics, the admin API and the commands
//	proxy       relaying, balancing and health checks
//	release     the archives, the systemd unit and the alert rules
//	reload      reloads and exits
//	routing     routes and matchers
//	soak        everything at once, under faults
//	tls         termination and certificates
//	upgrade     upgrades, and sockets that Caddy inherits
//	wrapper     ports shared with Caddy's sites
//
// A helper that two folders need belongs in the harness. No folder imports Caddy or the plugin, which would make it slow
// to link. Tests that need outside programs carry the build tag interop.
package tests
