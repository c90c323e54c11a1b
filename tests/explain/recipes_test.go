//go:build linux

package explain_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/quic-go/quic-go"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

// A probe is a client, which is both imagined and real.
type probe struct {
	address    string // as explain takes it
	sni, first string
}

// firstBytes are those of a client of each matcher that recipes use, by the matcher's name.
var firstBytes = map[string]string{
	"ssh":       "SSH-2.0-probe\r\n",
	"http":      "GET / HTTP/1.1\r\nHost: example.com\r\n\r\n",
	"postgres":  "\x00\x00\x00\x10\x04\xd2\x16\x2e\x00\x00\x00\x01\x00\x00\x00\x02", // a request to cancel
	"minecraft": "\x1b\x00\xff\x05\x14survival.example.com\x63\xdd\x01",
	"wireguard": "\x01\x00\x00\x00" + strings.Repeat("k", 128) + strings.Repeat("\x00", 16),
}

// The network has only loopback, so that the recipes' ports are free and their upstreams and CAs out of reach.
func TestForEveryRecipeExplainNamesTheWayThatARealClientTakes(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() {
		block := regexp.MustCompile("(?ms)^ *```caddyfile\n(.*?)^ *```")
		for _, page := range harness.RecipePages(t) {
			text := harness.ReadFile(t, page)
			for _, at := range block.FindAllStringSubmatchIndex(text, -1) {
				t.Run(fmt.Sprintf("%s:%d", filepath.Base(page), 1+strings.Count(text[:at[2]], "\n")), func(t *testing.T) {
					compareRecipe(t, text[at[2]:at[3]])
				})
			}
		}
	})
}

func compareRecipe(t *testing.T, recipe string) {
	config := harness.WithGlobalOptions("local_certs", harness.WithRealFiles(t, recipe))
	caddy := harness.Start(t, config)
	probes := probesOf(t, caddy.Get("/config/"))
	if len(probes) == 0 {
		t.Fatal("found no address of ioloop")
	}
	w, routed := watch(t, caddy, "--json"), 0
	for _, p := range probes {
		explained := explain(t, config, p.flags()...)
		harness.ExpectLines(t, explained, `^(Stopped at the |No route is left|The client is closed)`)
		want := steps(strings.Split(explained, "\n"))
		most := math.MaxInt // where explain has seen the whole way, a real client must go no further
		if strings.Contains(explained, "\nStopped at") {
			most = len(want)
		}
		got := w.stepsOf(p.dial(t), most)
		if !slices.Equal(got, want) {
			t.Errorf("a real client of %q took %q, but explain says:\n%s", p, got, explained)
		}
		if !strings.Contains(explained, "Last route: (none)") {
			routed++
		}
	}
	if routed == 0 {
		t.Error("no client reached a route; add one that does to probesFor")
	}
}

var step = regexp.MustCompile(`^(route .*(: taken| says no)$|handler )`)

// steps leaves out the lines that depend on when input came, and on upstreams.
func steps(lines []string) []string {
	return slices.DeleteFunc(lines, func(line string) bool { return !step.MatchString(line) })
}

// stepsOf reads the first steps of the client with that address, up to n or its close.
func (w *watcher) stepsOf(client net.Addr, n int) (lines []string) {
	var id uint64
	for len(lines) < n {
		var entry struct {
			ID   uint64
			Text string
		}
		harness.Must(w.t, json.Unmarshal([]byte(w.readUntil("\n")), &entry))
		switch {
		case strings.HasPrefix(entry.Text, client.Network()+" "+client.String()+" "):
			id = entry.ID
		case id == 0 || entry.ID != id:
		case strings.HasPrefix(entry.Text, "closed: "):
			return lines
		default:
			lines = steps(append(lines, entry.Text))
		}
	}
	return lines
}

// probesOf returns clients for each server and wrapper: a plain one, and one for each name and matcher that it has.
func probesOf(t *testing.T, config string) (probes []probe) {
	var whole struct {
		Apps struct {
			Ioloop struct{ Servers map[string]json.RawMessage }
			HTTP   struct {
				Servers map[string]struct {
					Listen  []string
					Streams json.RawMessage `json:"listener_wrappers"`
					Packets json.RawMessage `json:"packet_conn_wrappers"`
				}
			}
		}
	}
	harness.Must(t, json.Unmarshal([]byte(config), &whole))
	for _, raw := range whole.Apps.Ioloop.Servers {
		var server struct{ Listen []string }
		harness.Must(t, json.Unmarshal(raw, &server))
		for _, address := range server.Listen {
			probes = append(probes, probesFor(address, string(raw), config)...)
		}
	}
	for _, site := range whole.Apps.HTTP.Servers {
		for network, wrappers := range map[string]json.RawMessage{"": site.Streams, "udp/": site.Packets} {
			if strings.Contains(string(wrappers), `"ioloop"`) {
				probes = append(probes, probesFor(network+site.Listen[0], string(wrappers), config)...)
			}
		}
	}
	return probes
}

var serverName = regexp.MustCompile(`"(?:sni|automate)":\["([^"]+)"`)

func probesFor(address, routes, config string) []probe {
	address, _, _ = strings.Cut(address, "-") // the first port of a range
	probes := []probe{{address: address, first: "\x00 neither a hello nor any other protocol\r\n"}}
	for matcher, first := range firstBytes {
		if strings.Contains(routes, `{"`+matcher+`":`) {
			probes = append(probes, probe{address: address, first: first})
		}
	}
	names := serverName.FindAllStringSubmatch(routes, -1)
	if names == nil && strings.Contains(routes, `"handler":"tls"`) { // it has another server's certificate
		names = serverName.FindAllStringSubmatch(config, -1)
	}
	for _, name := range names {
		p := probe{address: address, sni: strings.Replace(name[1], "*", "any", 1)}
		if !slices.Contains(probes, p) {
			probes = append(probes, p)
		}
	}
	if strings.Contains(routes, `"certificate_file"`) {
		probes = append(probes, probe{address: address, sni: "example.com"})
	}
	return probes
}

func (p probe) flags() []string {
	var escaped strings.Builder
	for _, b := range []byte(p.first) {
		fmt.Fprintf(&escaped, `\x%02x`, b)
	}
	return []string{p.address, "--client", "127.0.0.1", "--sni", p.sni, "--send", escaped.String()}
}

// dial starts the real client, which lasts until the test ends, and returns its address.
func (p probe) dial(t *testing.T) net.Addr {
	address, isUDP := strings.CutPrefix(p.address, "udp/")
	address = "127.0.0.1:" + harness.Port(address)
	config := &tls.Config{ServerName: p.sni, InsecureSkipVerify: true}
	if !isUDP {
		local := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(harness.FreeAddr(t)))
		conn, err := (&net.Dialer{LocalAddr: local}).Dial("tcp", address)
		if errors.Is(err, syscall.ECONNRESET) { // it has been routed already, and its upstream is out of reach
			return local
		}
		harness.Must(t, err)
		context.AfterFunc(t.Context(), func() { conn.Close() })
		if p.sni != "" {
			go tls.Client(conn, config).Handshake()
		} else {
			conn.Write([]byte(p.first))
		}
		return local
	}

	server, err := net.ResolveUDPAddr("udp", address)
	harness.Must(t, err)
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: server.IP})
	harness.Must(t, err)
	context.AfterFunc(t.Context(), func() { socket.Close() })
	if p.sni != "" {
		config.NextProtos = []string{"h3"}
		go quic.Dial(t.Context(), socket, server, config, nil)
	} else {
		socket.WriteTo([]byte(p.first), server)
	}
	return socket.LocalAddr()
}
