package proxy_test

import (
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

func TestProxyConfigErrorsSayWhatToWrite(t *testing.T) {
	t.Parallel()
	server := func(content string) string { return harness.Appf(":9000 {\n%s\n}", content) } // content starts on line 4
	option := func(lines string) string { return server("proxy a:1 {\n" + lines + "\n}") }
	upstream := func(address, lines string) string { return server(proxyWith(upstreamWith(address, lines))) }
	byName := func(content string) string { return server("@tls tls\nroute @tls {\n" + content + "\n}") }
	asJSON := func(fields string) string {
		return `{"apps": {"ioloop": {"servers": {"a": {"listen": [":9000"], "routes": [{"handle": [{"handler": "proxy", ` + fields + `}]}]}}}}}`
	}
	const one = `"upstreams": [{"dial": ["a:1"]}], `

	for name, test := range map[string][]string{ // the config, then what its error says
		"no upstream":        {server("proxy"), "Caddyfile:4", "needs an upstream"},
		"no port":            {server("proxy db.internal"), "Caddyfile:4", "no port", "db.internal:"},
		"a URL":              {server("proxy http://db:80"), "Caddyfile:4", "write"},
		"a port range":       {server("proxy db:1-5"), "Caddyfile:4", "an upstream for each"},
		"Unix datagrams":     {server("proxy unixgram//run/a.sock"), "Unix datagram", "under layer4"},
		"two addresses":      {option("upstream a:1 b:1"), "Caddyfile:5", "proxy a:1 b:1", "tee { proxy b:1 }"},
		"dial with two":      {upstream("", "dial a:1 b:1"), "proxy a:1 b:1"},
		"dial twice":         {upstream("", "dial a:1\ndial b:1"), "proxy a:1 b:1"},
		"misspelt option":    {option("lb_polcy first"), "Caddyfile:5", "did you mean lb_policy?"},
		"misplaced option":   {option("tls_server_name a"), "Caddyfile:5", "upstream <address> {"},
		"misspelt policy":    {option("lb_policy least_con"), "Caddyfile:5", "did you mean least_conn?"},
		"policy with number": {option("lb_policy first 2"), `takes no arguments; remove "2"`},
		"unused weight":      {option("lb_policy round_robin\n" + upstreamWith("b:1", "weight 2")), "route default", "weighted_round_robin"},
		"huge weight":        {upstream("a:1", "weight 10001"), "from 1 to 10000"},
		"unused interval":    {option("lb_try_interval 1s"), "lb_try_duration"},
		"unused max_fails":   {option("fail_duration 0\nmax_fails 2"), "fail_duration is off"},
		"PROXY version":      {option("proxy_protocol v3"), "Caddyfile:5", "v1 or v2"},

		"open relay":         {byName("proxy {l4.tls.server_name}:443"), "allow_hosts"},
		"placeholder's port": {byName("proxy {l4.tls.server_name}.internal"), "no port"},
		"an IP's port":       {server("proxy {l4.conn.remote_ip} {\nallow_hosts *\n}"), "no port"},
		"placeholder's path": {byName("proxy unix//run/{l4.tls.server_name}"), "must be TCP"},
		"no placeholder":     {byName("proxy {l4.tls.servername}:443"), "{l4.tls.server_name}"},
		"unused allow_hosts": {option("allow_hosts *"), "allow_hosts", "remove it"},
		"bad pattern":        {option("allow_hosts db*.example.com"), "*.example.com"},
		"nothing to check":   {byName("proxy {l4.tls.server_name}.internal:1 {\nhealth_interval 1s\n}"), "has no health"},

		"status alone":       {option("health_status 200"), "health_uri"},
		"bad status":         {option("health_uri /\nhealth_status 20x"), "Caddyfile:6", "2xx"},
		"send and uri":       {option("health_uri /\nhealth_send x"), "keep one"},
		"uri with no slash":  {option("health_uri health"), "/health"},
		"bad header":         {option("health_uri /\nhealth_headers {\n\"a b\" c\n}"), "health_headers"},
		"bad escape":         {option(`health_send \q`), `\q is not an escape`},
		"bad regexp":         {option("health_expect +PONG"), "health_expect", "backslash"},
		"huge health_port":   {option("health_port 70000"), "65535"},
		"health_port, Unix":  {server("proxy unix//a {\nhealth_port 1\n}"), "no health_port"},
		"check with no name": {byName(proxyWith("health_rise 1", upstreamWith("b:1", "tls_server_name {l4.tls.server_name}"))), "fixed name"},

		"local_addr name":     {upstream("a:1", "local_addr eth0"), "not an IP address"},
		"local_addr family":   {upstream("127.0.0.1:1", "local_addr ::1"), "same IP version"},
		"local_addr network":  {upstream("tcp4/a:1", "local_addr ::1"), "same IP version"},
		"address's network":   {upstream("127.0.0.1:1", "resolver_preference ipv6_only"), "cannot be reached over tcp6"},
		"local_addr, Unix":    {upstream("unix//a", "local_addr ::1"), "Unix socket"},
		"local_addr, client":  {upstream("a:1", "local_addr {l4.conn.remote_ip}"), "under layer4"},
		"resolver_preference": {upstream("a:1", "resolver_preference ipv6_first"), "resolver_preference", "under layer4"},
		"tls_except_ports":    {upstream("a:1", "tls_except_ports 80"), "Caddyfile:6", "under layer4"},
		"tls_renegotiation":   {upstream("a:1", "tls_renegotiation once"), "Caddyfile:6", "under layer4"},
		"curve":               {upstream("a:1", "tls_curves x2551"), "did you mean x25519?"},
		"trust source":        {upstream("a:1", "tls_trust_pool fil a.pem"), "did you mean file?"},
		"missing trust file":  {upstream("a:1", "tls_trust_pool file missing.pem"), "tls_trust_pool", "missing.pem"},
		"trust and no verify": {upstream("a:1", "tls_trust_pool file a.pem\ntls_insecure_skip_verify"), "keep one"},
		"missing key":         {upstream("a:1", "tls_client_auth missing.pem missing.key"), "tls_client_auth", "missing.pem"},
		"server name":         {upstream("a:1", "tls_server_name a/b"), "not a host name"},
		"Unix with no name":   {upstream("unix//a", "tls"), "tls_server_name"},

		"no source":          {option("dynamic"), "Caddyfile:5", "dynamic a app.internal 8080"},
		"unknown source":     {option("dynamic aaaa db 1"), "Caddyfile:5", "not a source"},
		"host:port for a":    {option("dynamic a db:5432"), "Caddyfile:5", "a port after a space"},
		"an IP to look up":   {option("dynamic a 127.0.0.1 1"), "not a name to look up"},
		"SRV with a weight":  {option("dynamic srv db {\nweight 2\n}"), "their own ports and weights"},
		"service alone":      {option("dynamic srv db {\nservice x\n}"), "go together"},
		"bad version":        {option("dynamic a db 1 {\nversions 4\n}"), "Caddyfile:6", "ipv4"},
		"bad resolver":       {option("resolvers https://dns.test"), "10.0.0.2:5353"},
		"unused resolvers":   {server("proxy 127.0.0.1:1 {\nresolvers 127.0.0.1\n}"), "no upstream has one"},
		"hash with no key":   {option("lb_policy hash"), "Caddyfile:5", "{l4.tls.server_name}"},
		"hash of a text":     {option("lb_policy hash sni"), "needs a placeholder"},
		"unknown policy":     {option("lb_policy sticky x"), `"sticky" is not a policy`},
		"unused slow_start":  {option("slow_start 1s"), "only one"},
		"TLV in v1":          {option("proxy_protocol v1\nproxy_protocol_tlv 0xE0 a"), "proxy_protocol v2"},
		"bad TLV type":       {option("proxy_protocol_tlv 256 a"), "Caddyfile:5", "0xE0"},
		"TLV with no header": {option("lb_policy hash {l4.proxy_protocol.tlv.alpn}"), "the proxy_protocol handler"},
		"steps and send":     {option("health_send a\nhealth_steps {\nsend b\n}"), "a whole check"},
		"misspelt step":      {option("health_steps {\nexpct a\n}"), "Caddyfile:6", "did you mean expect?"},
		"health_tls alone":   {option("health_tls"), "health_port"},
		"own URI alone":      {upstream("a:1", "health_uri /a"), "give the proxy one too"},
		"two sources of IP":  {option("transparent\n" + upstreamWith("b:1", "local_addr 127.0.0.1")), "keep one"},
		"same port, checked": {server("proxy a:{l4.conn.local_port} {\nhealth_interval 1s\n}"), "add a health_port"},

		"JSON null upstream": {asJSON(`"upstreams": [null]`), "needs an upstream"},
		"JSON two addresses": {asJSON(`"upstreams": [{"dial": ["a:1", "b:1"]}]`), "server :9000", "several addresses"},
		"JSON negative":      {asJSON(one + `"dial_timeout": -1`), "dial_timeout is negative"},
		"JSON policy":        {asJSON(one + `"load_balancing": {"selection": {"policy": "rand"}}`), "did you mean random?"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.ExpectError(t, harness.Validate(t, test[0]), test[1:]...)
		})
	}
}
