package main

var loadWorkloads = []workload{
	besideDownloads("tls-15", "15 TLS downloads", background{Clients: 15, TLS: true}),
	besideDownloads("tls-150", "150 TLS downloads", background{Clients: 150, TLS: true}),
	besideDownloads("plain-150", "150 plain downloads", background{Clients: 150}),
	besideDownloads("fetch-15", "15 fetches", background{Clients: 15, Fetch: true}),
	{
		name: "load/one-quiet", title: "150 plain downloads beside one quiet client", method: paceOfDownloads,
		scenario: scenario{Service: proxy, Size: 64, Beside: background{Clients: 150}},
		own:      "ioloop-visited", targets: []target{{"ioloop", 0.8}},
	},
	{
		name: "load/handshakes", title: "A round trip beside 4,000 handshakes", method: worstBesideHandshakes,
		scenario: scenario{Service: proxy, Clients: 8, Size: 64, Beside: background{Clients: 4000, TLS: true, Burst: true}},
		targets:  beatHAProxy(1.5),
		further:  []figure{{"pace", "The 4,000 handshakes themselves", "µs of wall time each", beatHAProxy(0)}},
	},
	{
		name: "load/idle-16-loops", title: "Idle, 9,000 connections, 16 loops", method: memoryPerConnection,
		scenario: scenario{Service: proxy, Clients: 9000, Size: 64, Loops: 16},
		targets:  beatHAProxy(0), ceiling: idleBytes,
	},
	{
		name: "load/idle-64-loops", title: "Idle, 9,000 connections, 64 loops", method: memoryPerConnection,
		scenario: scenario{Service: proxy, Clients: 9000, Size: 64, Loops: 64},
		targets:  beatHAProxy(0), ceiling: idleBytes,
	},
	{
		name: "load/stalled-tls", title: "1,000 TLS clients that have stopped reading", method: memoryPerStalledClient,
		scenario: scenario{Service: download, TLS: true, Ethernet: true, Clients: 1000},
		targets:  beatHAProxy(1),
	},
	{
		name: "load/dead-upstreams", title: "A client of 1,000 dead upstreams", method: cpuPerRefusal,
		scenario: scenario{Service: proxy, Clients: 16, Size: 64, Dead: 1000},
		targets:  beatHAProxy(1),
	},
}

// beatHAProxy shows nginx too.
func beatHAProxy(times float64) []target { return []target{{"nginx", 0}, {"haproxy", times}} }

// besideDownloads ends with the downloads' own pace, since a subject could answer quickly by neglecting them.
func besideDownloads(name, title string, downloads background) workload {
	return workload{
		name: "load/" + name, title: "A round trip beside " + title, method: latencyBesideDownloads,
		scenario: scenario{Service: proxy, Clients: 8, Size: 64, Beside: downloads},
		targets:  beatHAProxy(5),
		further: []figure{
			{"p99", "A round trip beside " + title, tailLatency.unit, beatHAProxy(2)},
			{"connect", "A new connection beside " + title, latencyBesideDownloads.unit, beatHAProxy(3)},
			{"connect-p99", "A new connection beside " + title, tailLatency.unit, beatHAProxy(0)},
			{"pace", "The " + title + " themselves", "µs of wall time per MB", beatHAProxy(0)},
		},
	}
}
