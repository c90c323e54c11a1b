package main

// A udpScenario is the part of a scenario for a subject that relays UDP, on the port that it has for TCP.
type udpScenario struct {
	On        bool
	Burst     int  // datagrams that a client sends at a time; 0 for one
	Offload   bool // the clients and the upstream use UDP_SEGMENT and UDP_GRO
	Responses int  // replies after which a session ends, or 0
	Spread    bool // each datagram goes to the next of two collectors
	HTTP3     bool // the site or the upstream is an HTTP/3 server; otherwise the upstream echoes
	Hello     bool // clients send a QUIC hello
	ByName    bool // which the subject routes by its server name
}

func udpLoad(clients, size int, udp udpScenario) scenario {
	udp.On = true
	return scenario{Service: proxy, Clients: clients, Size: size, UDP: udp}
}

func udpPeers(caddyL4, nginx float64) []target {
	return []target{{"caddy-l4", caddyL4}, {"nginx", nginx}}
}

var udpWorkloads = []workload{
	{
		name: "udp/http3", title: "An HTTP/3 download", method: cpuPerHTTP3MB,
		scenario: udpLoad(1, 8*mb, udpScenario{HTTP3: true}), targets: udpPeers(3, 2.5),
	}, {
		name: "udp/offload", title: "1,200 B, 16 at a time, between ends with offload", method: cpuPerDatagramMB,
		scenario: udpLoad(4, 1200, udpScenario{Burst: 16, Offload: true}), targets: udpPeers(9, 8),
	}, {
		name: "udp/singly", title: "1,200 B, 16 at a time, between ends that send singly", method: cpuPerDatagramMB,
		scenario: udpLoad(4, 1200, udpScenario{Burst: 16}), targets: udpPeers(1.2, 1.05),
	}, {
		name: "udp/64B-128", title: "64 B round trips, 128 sessions", method: cpuPerDatagramTrip,
		scenario: udpLoad(128, 64, udpScenario{}), targets: udpPeers(1.25, 1.05),
	}, {
		name: "udp/query", title: "One query from each new port", method: cpuPerSession,
		scenario: udpLoad(16, 64, udpScenario{Responses: 1}), targets: []target{{"nginx", 1.25}},
	}, {
		name: "udp/idle", title: "Idle, 6,000 sessions", method: memoryPerSession,
		scenario: udpLoad(6000, 64, udpScenario{}), targets: udpPeers(50, 12),
	}, {
		name: "udp/quic-name", title: "A new session routed by QUIC's server name", method: cpuPerSession,
		scenario: udpLoad(16, 0, udpScenario{Responses: 1, Hello: true, Offload: true}),
		own:      "ioloop-quic", targets: []target{{"ioloop", within(100)}},
	}, {
		name: "udp/allocations", title: "Steady relaying", method: allocationsPerDatagramTrip,
		scenario: udpLoad(64, 64, udpScenario{}), ceiling: 0.01,
	}, {
		name: "udp/64B-1", title: "64 B round trips, 1 session", method: cpuPerDatagramTrip,
		scenario: udpLoad(1, 64, udpScenario{}), targets: udpPeers(0, 0),
	}, {
		// The subjects run side by side, and each session takes two of the machine's 28,000 local ports.
		name: "udp/64B-3000", title: "64 B round trips, 128 at a time among 3,000 sessions", method: cpuPerDatagramTrip,
		scenario: udpLoad(3000, 64, udpScenario{}), targets: udpPeers(0, 1),
	}, {
		name: "udp/8KB", title: "8 KB round trips, 8 sessions", method: cpuPerDatagramTrip,
		scenario: udpLoad(8, 8*kb, udpScenario{}), targets: udpPeers(0, 1),
	}, {
		name: "udp/flood", title: "A TCP round trip beside a UDP flood", method: latencyBesideDownloads,
		scenario: scenario{Service: proxy, Clients: 8, Size: 64, Beside: background{Clients: 15, Flood: true}},
		targets:  []target{{"nginx", 0}},
		further: []figure{
			{"p99", "A TCP round trip beside a UDP flood", tailLatency.unit, nil},
			{"connect", "A new connection beside a UDP flood", latencyBesideDownloads.unit, nil},
			{"connect-p99", "A new connection beside a UDP flood", tailLatency.unit, nil},
			{"pace", "What gets through of the flood", "µs of wall time per MB", nil},
		},
	},
}
