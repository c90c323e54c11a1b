package main

const (
	kb = 1 << 10
	mb = 1 << 20
)

// A service is what a subject is asked to be.
type service string

const (
	proxy service = "proxy" // relays to an upstream that echoes
	route service = "route" // the same, choosing the upstream by TLS server name
	echo  service = "echo"  // reverses pieces of up to 20 bytes
	lines service = "lines" // reverses lines
	fetch service = "fetch" // turns each line into an HTTP request
	site  service = "site"  // Caddy's own HTTP server

	download service = "download" // relays to an upstream that sends as many bytes as a line asks for
)

// A scenario describes a subject's configuration and the load on it.
type scenario struct {
	Service service
	Clients int
	Size    int // bytes in a message or a fetched body

	TLS, UpstreamTLS, UpstreamUnix, IPv6 bool
	RSA                                  bool // the certificate's key has 2,048 bits of RSA, in place of P-256
	Wildcard                             bool // the subject listens on all addresses of both families
	UpstreamByName                       bool
	Routes                               int
	Sources                              int // clients come from so many addresses in turn; 0 for one
	TwoCores                             bool
	Loops                                int  // or a peer's threads or workers, still on one core; 0 for one on each core
	Dead                                 int  // so many upstreams that refuse take the place of the one that answers
	Ethernet                             bool // clients have segments of Ethernet's size
	Beside                               background
	UDP                                  udpScenario

	// What a variant of a subject turns on.
	Limits                                 limitScenario
	Tuned, Wrapper, Logged, Lookup, Cached bool
	Sticky, Throttled                      bool
}

// A workload is one scenario, measured by one method, on ioloop and on the peers of its targets.
type workload struct {
	name, title string
	method      method
	scenario    scenario
	own         string // the variant of ioloop that is judged, if not the plain one
	targets     []target
	ceiling     float64 // a target for ioloop's own figure, or 0
	further     []figure
}

// A figure is one more that the turns of a workload give, beside that of its method.
type figure struct {
	name, title, unit string
	targets           []target // for the workload's own peers
}

// figures describes each figure as a workload of its own.
func (w workload) figures() []workload {
	all := []workload{w}
	for _, f := range w.further {
		all = append(all, workload{name: w.name + ":" + f.name, title: f.title, method: method{unit: f.unit}, targets: f.targets})
	}
	return all
}

// A target says how many times cheaper than a peer ioloop must be. Zero only shows the peer.
type target struct {
	peer  string
	times float64
}

// within is the target of costing at most so many percent more than the peer.
func within(percent float64) float64 { return 100 / (100 + percent) }

// idleBytes is the ceiling for an idle proxied connection, with any number of loops.
const idleBytes = 800

var (
	bestProxy   = []target{{"nginx", 1}, {"haproxy", 1}}
	bestEcho    = []target{{"goroutines", 1}, {"gnet", 1}}
	bestFetcher = []target{{"net/http", 1}, {"fasthttp", 1}}
)

// A group of workloads makes one table and one chart.
type group struct {
	name, title string
	workloads   []workload
}

var groups = []group{
	{"proxy", "Proxy", proxyWorkloads},
	{"load", "Under load", loadWorkloads},
	{"udp", "UDP", append(udpWorkloads, spreadWorkloads...)},
	{"protocols", "Protocols", protocolWorkloads},
	{"paths", "Other paths through the proxy", pathWorkloads},
	{"features", "What each feature costs", featureWorkloads},
	{"limits", "Limits and bans", limitWorkloads},
	{"variations", "Other sizes, counts and transports", variationWorkloads},
	{"go-api", "The Go API with no Caddy", goAPIWorkloads},
}

var proxyWorkloads = []workload{
	{
		name: "proxy/bulk", title: "Bulk, 8 streams", method: cpuPerMB,
		scenario: scenario{Service: proxy, Clients: 8, Size: 4 * mb},
		targets: []target{
			{"caddy-l4", 3.5}, {"nginx", 2.3}, {"haproxy", 2.3}, {"nginx-tuned", 0}, {"haproxy-tuned", 1}, {"floor-splice", 0},
		},
	}, {
		name: "proxy/idle", title: "Idle, 9,000 connections", method: memoryPerConnection,
		scenario: scenario{Service: proxy, Clients: 9000, Size: 64},
		targets:  []target{{"caddy-l4", 0}, {"nginx", 0}, {"haproxy", 0}}, ceiling: idleBytes,
	}, {
		name: "proxy/64B-256", title: "64 B round trips, 256 clients", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 256, Size: 64},
		targets:  []target{{"caddy-l4", 1.2}, {"nginx", 1}, {"haproxy", 1}, {"floor", within(10)}},
	}, {
		name: "proxy/64B-1", title: "64 B round trips, 1 client", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 1, Size: 64},
		targets:  []target{{"caddy-l4", 1.3}, {"nginx", 0.9}, {"haproxy", 1}, {"floor", 0}},
	}, {
		name: "proxy/connect", title: "Connect, one round trip, close", method: cpuPerConnection,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64},
		targets:  []target{{"caddy-l4", 1.7}, {"nginx", 1}, {"haproxy", 1}, {"floor", 0}},
	}, {
		name: "tls/bulk", title: "TLS bulk, 8 streams", method: cpuPerMB,
		scenario: scenario{Service: proxy, TLS: true, Clients: 8, Size: 4 * mb},
		targets:  []target{{"caddy-l4", 1.5}, {"nginx", 1.3}, {"haproxy", 1.3}, {"nginx-tuned", 0}, {"haproxy-tuned", 0}},
	}, {
		name: "tls/idle", title: "TLS idle, 2,000 connections", method: memoryPerConnection,
		scenario: scenario{Service: proxy, TLS: true, Clients: 2000, Size: 64},
		targets:  []target{{"caddy-l4", 7}, {"nginx", 2}, {"haproxy", 2.4}},
	}, {
		name: "tls/64B-256", title: "TLS round trips, 256 clients", method: cpuPerMessage,
		scenario: scenario{Service: proxy, TLS: true, Clients: 256, Size: 64},
		targets:  []target{{"caddy-l4", 1.1}, {"nginx", 1.2}, {"haproxy", 1.2}},
	}, {
		name: "tls/handshake", title: "TLS 1.3 handshake, P-256", method: cpuPerConnection,
		scenario: scenario{Service: proxy, TLS: true, Clients: 16, Size: 64},
		targets:  []target{{"caddy-l4", 1.25}, {"nginx", 1.2}, {"haproxy", 1.2}},
	},
}

var protocolWorkloads = []workload{
	{
		name: "echo/20B-256", title: "Reverse echo, 20 B, 256 clients", method: cpuPerMessage,
		scenario: scenario{Service: echo, Clients: 256, Size: 20},
		targets:  []target{{"tornado", 0}, {"goroutines", 0}, {"gnet", 1.1}, {"floor", 0}},
	}, {
		name: "echo/16KB", title: "Reverse echo, 16 KB, 16 clients", method: cpuPerMessage,
		scenario: scenario{Service: echo, Clients: 16, Size: 16 * kb},
		targets:  []target{{"tornado", 0}, {"goroutines", 0}, {"gnet", 1.3}},
	}, {
		name: "echo/idle", title: "Reverse echo, 9,000 idle", method: memoryPerConnection,
		scenario: scenario{Service: echo, Clients: 9000, Size: 20},
		targets:  []target{{"tornado", 8}, {"goroutines", 10}, {"gnet", 1}},
	}, {
		name: "fetch/64", title: "Fetch, 64 clients", method: cpuPerMessage,
		scenario: scenario{Service: fetch, Clients: 64, Size: 100},
		targets:  []target{{"tornado", 20}, {"net/http", 2}, {"fasthttp", 1.2}},
	},
}

var pathWorkloads = []workload{
	{
		name: "route/2", title: "Route by server name, 2 routes", method: cpuPerConnection,
		scenario: scenario{Service: route, Routes: 2, Clients: 16},
		targets:  append([]target{{"caddy-l4", 1.7}}, bestProxy...),
	}, {
		name: "route/5000", title: "Route by server name, 5,000 routes", method: cpuPerConnection,
		scenario: scenario{Service: route, Routes: 5000, Clients: 16}, targets: bestProxy,
	}, {
		name: "proxy/p99", title: "64 B round trips beside bulk", method: tailLatency,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64}, targets: beatHAProxy(1.5),
	}, {
		name: "proxy/idle-after-1MB", title: "Idle after 1 MB, 1,000 connections", method: memoryPerConnection,
		scenario: scenario{Service: proxy, Clients: 1000, Size: mb}, targets: bestProxy,
	}, {
		name: "tls/idle-after-1MB", title: "TLS idle after 1 MB, 400 connections", method: memoryPerConnection,
		scenario: scenario{Service: proxy, TLS: true, Clients: 400, Size: mb},
		targets:  []target{{"nginx", 1}, {"haproxy", 0}},
	}, {
		name: "proxy/1KB", title: "Request and reply, 1 KB", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 64, Size: kb}, targets: bestProxy,
	}, {
		name: "proxy/16KB", title: "Request and reply, 16 KB", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 64, Size: 16 * kb}, targets: bestProxy,
	}, {
		name: "proxy/256KB", title: "Request and reply, 256 KB", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 16, Size: 256 * kb}, targets: bestProxy,
	}, {
		name: "unix/64B-256", title: "Unix upstream, 64 B round trips", method: cpuPerMessage,
		scenario: scenario{Service: proxy, UpstreamUnix: true, Clients: 256, Size: 64}, targets: bestProxy,
	}, {
		name: "unix/bulk", title: "Unix upstream, bulk", method: cpuPerMB,
		scenario: scenario{Service: proxy, UpstreamUnix: true, Clients: 8, Size: 4 * mb}, targets: bestProxy,
	}, {
		name: "upstream-tls/64B-64", title: "TLS upstream, 64 B round trips", method: cpuPerMessage,
		scenario: scenario{Service: proxy, UpstreamTLS: true, Clients: 64, Size: 64}, targets: bestProxy,
	}, {
		name: "upstream-tls/bulk", title: "TLS upstream, bulk", method: cpuPerMB,
		scenario: scenario{Service: proxy, UpstreamTLS: true, Clients: 8, Size: 4 * mb}, targets: bestProxy,
	},
}

var featureWorkloads = []workload{
	{
		name: "wrapper/bulk", title: "Listener wrapper, bulk", method: cpuPerMB,
		scenario: scenario{Service: proxy, Clients: 8, Size: 4 * mb},
		own:      "ioloop-wrapper", targets: []target{{"ioloop", within(5)}},
	}, {
		name: "wrapper/hand-back", title: "Handed back to an HTTP site", method: cpuPerConnection,
		scenario: scenario{Service: site, Clients: 16},
		own:      "ioloop-wrapper", targets: []target{{"caddy", within(10)}},
	}, {
		name: "wrapper/hand-back-tls", title: "Handed back to an HTTPS site", method: cpuPerConnection,
		scenario: scenario{Service: site, TLS: true, Clients: 16},
		own:      "ioloop-wrapper", targets: []target{{"caddy", within(10)}},
	}, {
		name: "wrapper/http3", title: "An HTTP/3 download from a site behind the packet wrapper", method: cpuPerHTTP3MB,
		scenario: scenario{Service: site, TLS: true, Clients: 1, Size: 8 * mb, UDP: udpScenario{HTTP3: true}},
		own:      "ioloop-wrapper", targets: []target{{"caddy", within(15)}},
	}, {
		name: "log/connect", title: "Access log and metrics", method: cpuPerConnection,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64},
		own:      "ioloop-logged", targets: []target{{"ioloop", within(5)}},
	}, {
		name: "lookup/cached", title: "Lookup, cached", method: cpuPerConnection,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64},
		own:      "ioloop-cached", targets: []target{{"ioloop", within(5)}},
	}, {
		name: "lookup/uncached", title: "Lookup, a request for every connection", method: cpuPerConnection,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64},
		own:      "ioloop-lookup", targets: []target{{"ioloop", 0}},
	}, {
		name: "sticky/connect", title: "Sticky, with 100,000 keys", method: cpuPerConnection,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64, Sources: 100_000},
		own:      "ioloop-sticky", targets: []target{{"ioloop", within(3)}},
	}, {
		name: "throttle/total", title: "A total of 100 MB/s that 2,000 clients saturate", method: cpuPerMB,
		scenario: scenario{Service: proxy, Clients: 2000, Size: 64 * kb},
		own:      "ioloop-throttled", targets: []target{{"ioloop", within(50)}},
	}, {
		name: "scale/proxy", title: "64 B round trips, 9,000 clients", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 9000, Size: 64},
		targets:  []target{{"ioloop-900", within(10)}},
	}, {
		name: "scale/echo", title: "Reverse echo, 9,000 clients", method: cpuPerMessage,
		scenario: scenario{Service: echo, Clients: 9000, Size: 20},
		targets:  []target{{"ioloop-900", within(10)}},
	}, {
		name: "allocations/proxy", title: "Steady relaying", method: allocationsPerMessage,
		scenario: scenario{Service: proxy, Clients: 64, Size: 64}, ceiling: 0.01,
	}, {
		name: "allocations/echo", title: "Steady echo", method: allocationsPerMessage,
		scenario: scenario{Service: echo, Clients: 64, Size: 20}, ceiling: 0.01,
	}, {
		name: "rest/cpu", title: "At rest with 100 connections", method: cpuAtRest,
		scenario: scenario{Service: proxy, Clients: 100, Size: 64}, ceiling: 100,
	},
}

var variationWorkloads = []workload{
	{
		name: "proxy/4KB-2000", title: "4 KB round trips, 2,000 clients", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 2000, Size: 4 * kb}, targets: bestProxy,
	}, {
		name: "proxy/64KB-1", title: "64 KB round trips, 1 client", method: cpuPerMessage,
		scenario: scenario{Service: proxy, Clients: 1, Size: 64 * kb}, targets: bestProxy,
	}, {
		name: "two-loops/64B-256", title: "Two loops, 64 B round trips", method: cpuPerMessage,
		scenario: scenario{Service: proxy, TwoCores: true, Clients: 256, Size: 64}, targets: bestProxy,
	}, {
		name: "two-loops/connect", title: "Two loops, connect and close", method: cpuPerConnection,
		scenario: scenario{Service: proxy, TwoCores: true, Clients: 16, Size: 64}, targets: bestProxy,
	}, {
		name: "ipv6/connect", title: "IPv6, connect and close", method: cpuPerConnection,
		scenario: scenario{Service: proxy, IPv6: true, Clients: 16, Size: 64}, targets: bestProxy,
	}, {
		name: "wildcard/connect", title: "A wildcard dual-stack address, connect and close", method: cpuPerConnection,
		scenario: scenario{Service: proxy, Wildcard: true, Clients: 16, Size: 64}, targets: bestProxy,
	}, {
		name: "by-name/connect", title: "An upstream by name, connect and close", method: cpuPerConnection,
		scenario: scenario{Service: proxy, UpstreamByName: true, Clients: 16, Size: 64}, targets: bestProxy,
	}, {
		name: "tls/handshake-rsa", title: "TLS 1.3 handshake, RSA 2048", method: cpuPerConnection,
		scenario: scenario{Service: proxy, TLS: true, RSA: true, Clients: 16, Size: 64}, targets: bestProxy,
	}, {
		name: "echo/20B-1", title: "Reverse echo, 20 B, 1 client", method: cpuPerMessage,
		scenario: scenario{Service: echo, Clients: 1, Size: 20}, targets: bestEcho,
	}, {
		name: "lines/48KB", title: "Reversed lines of 48 KB", method: cpuPerMessage,
		scenario: scenario{Service: lines, Clients: 16, Size: 48 * kb}, targets: bestEcho,
	}, {
		name: "fetch/50MB", title: "Fetch of 50 MB", method: cpuPerMessage,
		scenario: scenario{Service: fetch, Clients: 1, Size: 50 * mb}, targets: bestFetcher,
	}, {
		name: "fetch/https", title: "Fetch over HTTPS, 64 clients", method: cpuPerMessage,
		scenario: scenario{Service: fetch, UpstreamTLS: true, Clients: 64, Size: 100}, targets: bestFetcher,
	},
}

var goAPIWorkloads = []workload{
	{
		name: "go-api/echo", title: "Reverse echo, 20 B, 256 clients", method: cpuPerMessage,
		scenario: scenario{Service: echo, Clients: 256, Size: 20},
		own:      "eventloop", targets: bestEcho,
	}, {
		name: "go-api/echo-idle", title: "Reverse echo, 9,000 idle", method: memoryPerConnection,
		scenario: scenario{Service: echo, Clients: 9000, Size: 20},
		own:      "eventloop", targets: []target{{"gnet", 1}},
	}, {
		name: "go-api/bulk", title: "Relay, bulk", method: cpuPerMB,
		scenario: scenario{Service: proxy, Clients: 8, Size: 4 * mb},
		own:      "eventloop", targets: []target{{"haproxy-tuned", 1}},
	}, {
		name: "go-api/connect", title: "Relay, connect and close", method: cpuPerConnection,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64},
		own:      "eventloop", targets: bestProxy,
	},
}
