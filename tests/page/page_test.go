//go:build linux

package page_test

import (
	"bufio"
	"fmt"
	"html"
	"io"
	"net"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const hostileAnswer = `<img src=x onerror=document.title='hacked'>`

// A served is a Caddy with a status page.
type served struct {
	*harness.Caddy
	t            testing.TB
	address, url string
}

// start takes the content of an ioloop block.
func start(t testing.TB, format string, args ...any) served {
	s := served{t: t, address: harness.FreeAddr(t)}
	s.url = "http://" + s.address + "/"
	s.Caddy = harness.Start(t, s.config(format, args...))
	return s
}

func (s served) config(format string, args ...any) string {
	return harness.Appf(format, args...) + site(s.address, "ioloop_status")
}

var (
	lineEnds = regexp.MustCompile(`</(tr|li|p|h\d|summary|figure|dl)>`)
	cellEnds = regexp.MustCompile(`</t[dh]>`)
	tags     = regexp.MustCompile(`<[^>]*>|\s+`)
)

// text returns the page as a line for each row or paragraph, with a bar after each cell.
func (s served) text(query string) string {
	s.t.Helper()
	_, page := get(s.t, s.url+query)
	_, page, _ = strings.Cut(page, "<main")
	page, _, _ = strings.Cut(page, "</main>")
	var text strings.Builder
	for _, line := range lineEnds.Split("<main"+page, -1) {
		line = tags.ReplaceAllString(cellEnds.ReplaceAllString(line, " |"), " ")
		text.WriteString(html.UnescapeString(strings.Join(strings.Fields(line), " ")) + "\n")
	}
	return text.String()
}

// await waits until each pattern matches a line of the page, and returns its text.
func (s served) await(query string, patterns ...string) string {
	s.t.Helper()
	all := regexp.MustCompile("(?m)" + strings.Join(patterns, "(?s:.*)"))
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(50 * time.Millisecond) {
		text := s.text(query)
		if all.MatchString(text) {
			return text
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("the page lacks %q, in that order:\n%.6000s", patterns, text)
		}
	}
}

func filter(words string) string { return "?q=" + url.QueryEscape(words) }

// manyPools declares pools whose upstreams nobody dials, and a server.
func manyPools(pools, upstreams int) string {
	var config strings.Builder
	for p := range pools {
		fmt.Fprintf(&config, "pool p%03d", p)
		for u := range upstreams {
			fmt.Fprintf(&config, " 127.%d.%d.%d:1", 1+u/250, p, 1+u%250)
		}
		config.WriteString("\n")
	}
	return config.String() + fmt.Sprintf("unix/@ioloop-page-%d {\nproxy pool p000\n}\n", time.Now().UnixNano())
}

func dialFrom(t *testing.T, client, address string) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(client)}}
	if conn, err := dialer.Dial("tcp", address); err == nil { // a refusal may come this early
		t.Cleanup(func() { conn.Close() })
	}
}

func hold(t *testing.T, address, text string) *harness.Conn {
	client := harness.Dial(t, address)
	client.Send(text)
	client.Expect(text)
	return client
}

func TestPageSaysThatAllIsWellAndWhereEachRouteGoes(t *testing.T) {
	t.Parallel()
	address, a, b := harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)
	s := start(t, `pool db %[2]s %[3]s
	%[1]s {
		name Zürich
		@app tls sni app.test
		@secure tls
		route @app {
			proxy %[2]s
		}
		route @secure {
			%[4]s
			subroute {
				@web http
				route @web {
					proxy pool db
				}
				reverse_echo
			}
		}
		close
	}
	udp/%[1]s {
		name dns
		proxy udp/%[2]s udp/%[3]s
	}`, address, a, b, harness.TLSWithFiles(harness.NewCA(t).Issue("db.test"), ""))
	s.await("", `\AAll is well$`, `^0 connections open on 2 servers. 5 of 5 upstreams available`,
		`^Zürich$`, `^tcp/`+address+` TLS TLS passed through$`,
		`^app \| tls \| proxy \| `+a+` 1 of 1 available \|$`,
		`^secure \| tls \| tls → subroute \| \|$`,
		`^secure/web \| http \| proxy \| db 2 of 2 available \|$`,
		`^secure/default \| any client \| reverse_echo \| \|$`,
		`^default \| any client \| close \| \|$`,
		`^dns$`, `^udp/`+address+`$`, `^default .* and 1 more 2 of 2 available \|$`)
	if text := s.await(filter("db"), `^db `, `^secure/web `); strings.Contains(text, "\napp |") || strings.Contains(text, "\ndns\n") {
		t.Errorf("the filter leaves routes that do not go to the pool:\n%s", text)
	}
}

func TestPageShowsAWrappersRoutes(t *testing.T) {
	t.Parallel()
	s := served{t: t, address: harness.FreeAddr(t)}
	s.url = "http://" + s.address
	harness.Start(t, "{\nservers {\nlistener_wrappers {\nioloop {\n@ssh ssh\nroute @ssh {\nproxy 127.0.0.1:1\n}\n}\n}\n}\n}\n"+site(s.address, "ioloop_status"))
	s.await("", `\AAll is well$`, `^tcp/`+s.address+` shared with sites$`, `^ssh \| ssh \| proxy \| 127.0.0.1:1 `)
}

func TestPageSaysThatAnUpstreamIsDownInOnePoolThoughItIsUpInAnother(t *testing.T) {
	t.Parallel()
	both, other := harness.Listen(t, harness.Greet(hostileAnswer+"\x1b")), harness.Listen(t, harness.Greet("OK"))
	s := start(t, `pool lax %[1]s {
		health_interval 100ms
	}
	pool strict %[1]s %[2]s {
		health_expect ^OK
		health_interval 100ms
		health_timeout 500ms
	}
	%[3]s {
		proxy pool strict
	}`, both.Addr, other.Addr, harness.FreeAddr(t))
	s.await("", `\A1 problem$`, `^Pool strict : 1 of 2 upstreams down `+both.Addr+` \(.*<img src=x`,
		`^lax .* 1 of 1 available`, `^Show its upstreams$`, `^strict .* 1 of 2 available`, `^`+both.Addr+` \| down .*<img src=x`)
	s.await(filter("lax"), `\A1 problem$`, `^and 1 more problem`)
	if _, page := get(t, s.url); strings.Contains(page, "<img") || strings.Contains(page, "\x1b") {
		t.Error("an upstream's answer is not escaped")
	}
}

func TestPageSaysWhatIsFullAndWhenNothingIsServed(t *testing.T) {
	t.Parallel()
	server, pool, upstream := harness.FreeAddr(t), harness.FreeAddr(t), harness.Listen(t, harness.Echo).Addr
	s := start(t, "%s {\nname a\nmax_connections 1\nreverse_echo\n}\n%s {\nname b\nproxy {\nupstream %s {\nmax_connections 1\n}\n}\n}", server, pool, upstream)
	clients := []*harness.Conn{hold(t, server, "oho"), hold(t, pool, "hi")}
	s.await("", `\A2 problems$`, `^Server b, route default : it is full`, `^Server a : it is full`, `^`+upstream+` \| full \| \| 1 / 1 \|`)
	for _, client := range clients {
		client.Close()
	}
	s.await("", `\AAll is well$`)
	s.Reload(site(s.address, "ioloop_status"))
	s.await("", `\A1 problem$`, `nothing is served`)
}

func TestPageAndStatusSayThatNoDescriptorsAreLeft(t *testing.T) {
	t.Parallel()
	const room = 200
	server := harness.FreeAddr(t)
	s := start(t, "%s {\necho\n}", server)
	s.LimitDescriptors(s.Descriptors() + room)
	s.await("", `\AAll is well$`)

	var clients []*harness.Conn
	for range room {
		clients = append(clients, harness.Dial(t, server))
	}
	s.await("", `\A1 problem$`, `^Descriptors : none is left for a new client`)
	harness.ExpectLines(t, s.Operate("status"), "Descriptors: none is left for a new client: raise the limit")
	for _, client := range clients {
		client.Close()
	}
	s.await("", `\AAll is well$`)
}

func TestPageFoldsHealthyPoolsAndFindsAnUpstreamAmongThousands(t *testing.T) {
	t.Parallel()
	s := start(t, "%s", manyPools(200, 10))
	s.Operate("drain", "127.1.199.4:1")
	text := s.await("", `\AAll is well$`, `^Draining: 127.1.199.4:1 `, `^p000 `, `^p199 `, `^127.1.199.4:1 \| draining`, `^and 150 more pools`)
	if rows := strings.Count(text, "\n127.1."); rows != 10 {
		t.Errorf("%d upstreams are listed, want those of one pool", rows)
	}
	if pools := strings.Count(s.text("?all"), "\np"); pools != 200 {
		t.Errorf("?all lists %d pools", pools)
	}
	for words, want := range map[string]int{"127.1.77.3:": 1, "P077": 10, "p07 .3:1": 10, "draining": 1, "nonesuch": 0} {
		if rows := strings.Count(s.text(filter(words)), "\n127.1."); rows != want {
			t.Errorf("the filter %q finds %d upstreams, want %d", words, rows, want)
		}
	}
	s.await(filter(`"><b>`), `^Nothing matches “"><b>”`)
}

func TestPageStaysShortWithThousandsOfUpstreamsInAPool(t *testing.T) {
	t.Parallel()
	s := start(t, "%s", manyPools(1, 5000))
	s.Operate("drain", "127.20.0.250:1")
	s.await("", `^127.20.0.250:1 \| draining`, `^and 4,980 more upstreams`)
	if rows := strings.Count(s.text("?all"), "\n127."); rows != 5000 {
		t.Errorf("?all lists %d upstreams", rows)
	}
}

func TestPageShowsTheNewestOfManyBansAndFindsTheOthers(t *testing.T) {
	t.Parallel()
	s, ban := start(t, ""), []string{"ban", "198.51.100.0/24"}
	for i := range 200 {
		ban = append(ban, fmt.Sprintf("192.0.2.%d", i))
	}
	s.Operate(ban...)
	s.Operate("ban", "203.0.113.1")
	s.await("", `^Range .*\n203.0.113.1 \|`, `^and 182 more bans`)
	s.await(filter("198.51.100.7"), `^Range .*\n198.51.100.0/24 \|.*\n *Updated`)
	if rows := strings.Count(s.text("?all"), "\n192.0.2."); rows != 200 {
		t.Errorf("?all lists %d bans", rows)
	}
}

// Every "show all" leads to ?all, which a long list of bans must not make too large for a browser.
func TestPageListsAThousandBansAtMost(t *testing.T) {
	t.Parallel()
	s, ban := start(t, ""), []string{"ban"}
	for i := range 1200 {
		ban = append(ban, fmt.Sprintf("2001:db8::%x", 2*i))
	}
	s.Operate(ban...)
	for _, query := range []string{"?all", "?all&q=db8"} {
		text := s.text(query)
		if rows := strings.Count(text, "\n2001:db8:"); rows != 1000 || !strings.Contains(text, "and 200 more bans: use the filter") {
			t.Errorf("%s lists %d bans", query, rows)
		}
	}
}

func TestPageNamesTheServerThatAClientFloodsAndItsBan(t *testing.T) {
	t.Parallel()
	address := harness.FreeAddr(t)
	s := start(t, "%s {\nname ssh\nmax_connection_rate_per_ip 1/h 2\nban_for 1h\nreverse_echo\n}\n%s {\nname web\nreverse_echo\n}", address, harness.FreeAddr(t))
	for range 100 {
		dialFrom(t, "127.0.0.2", address)
	}
	s.await("", `^New connections [0-2](\.\d)?/s and [1-9][\d.]*/s refused$`,
		`^ssh$`, `^Open 2 New [0-2](\.\d)?/s Refused [1-9]`, `^web$`, `^Open 0 New 0/s Refused 0/s`,
		`^127.0.0.2 \| ssh \| banned at ssh, \S+ left \| 2 \| 2 \| 98 \|`)
	s.Operate("ban", "127.0.0.2")
	s.await("", `^127.0.0.2 \| ssh \| banned .*everywhere \| 0 \|`)
}

func TestPageCountsTheConnectionsOfADrainingUpstreamThatAReloadHasRemoved(t *testing.T) {
	t.Parallel()
	address, leaves, stays := harness.FreeAddr(t), harness.Listen(t, harness.Echo).Addr, harness.FreeAddr(t)
	s := start(t, "%s {\nproxy %s\n}", address, leaves)
	hold(t, address, "hi")
	s.Operate("drain", leaves)
	s.Reload(s.config("%s {\nproxy %s\n}", address, stays))
	s.await("", `^Draining: `+leaves+` \(for \d+s, 1 open\)`, `^`+leaves+` \| draining \| \d+s \| 1 \|$`)
}

func TestPageCountsTheConnectionsOfAnOldProcess(t *testing.T) {
	t.Parallel()
	address, upstream := harness.FreeAddr(t), harness.Listen(t, harness.Echo).Addr
	s := served{t: t, address: harness.FreeAddr(t)}
	s.url = "http://" + s.address
	caddy := harness.StartUpgradable(t, s.config("%s {\nproxy %s %s {\nlb_policy first\n}\n}", address, upstream, harness.FreeAddr(t)), nil)
	hold(t, address, "hello")
	caddy.Upgrade(nil)
	caddy.Operate("drain", upstream)
	s.await("", `\AAll is well$`, `^1 connection open`, `before an upgrade: 1 connection`, `^Open connections 1 `, `^Open 1 `,
		`^`+upstream+` \| draining \| \d+s \| 1 \| 1 \| 0 \| 5 B \| 5 B \|`)
}

func TestPageHasTrueFiguresForOpenConnectionsDrainsAndPlaceholders(t *testing.T) {
	t.Parallel()
	address, upstream := harness.FreeAddr(t), harness.Listen(t, harness.Echo).Addr
	s := start(t, "%s {\nname a\nproxy %s\n}\n%s {\nname b\nproxy 127.0.0.9:{l4.conn.local_port}\n}", address, upstream, harness.FreeAddr(t))
	client := hold(t, address, "hello")
	s.await("", `^1 connection open`, `^Open connections 1 `)
	s.await(filter("local_port"), `^127.0.0.9:{l4.conn.local_port} \| unchecked [^|]* \| \| 0 \|`)
	s.await(filter(upstream), `^`+upstream+` \| up \| ([2-9]|\d\d)s \| 1 \| 1 \| 0 \| 5 B \| 5 B \|`)

	drained := time.Now()
	s.Operate("drain", upstream)
	age, err := time.ParseDuration(regexp.MustCompile(`draining \| (\S+) \|`).FindStringSubmatch(s.text(""))[1])
	if err != nil || age > time.Since(drained) {
		t.Errorf("the drain's age is %v (%v), after %v", age, err, time.Since(drained))
	}
	client.Close()
	s.await("", `^`+upstream+` \| draining \| \S+ \| 0 \| 1 \| 1 \| 5 B \| 5 B \|`)
}

func TestPageGivesTheCauseOfAFailedUDPCheckFirst(t *testing.T) {
	t.Parallel()
	closed := harness.FreeAddr(t)
	s := start(t, "udp/%s {\nproxy udp/%s {\nhealth_send ping\nhealth_expect pong\n}\n}", harness.FreeAddr(t), closed)
	s.await("", `no upstream is available \S*`+closed+` \(connection refused\)$`, closed+` \| down connection refused \|`)
}

func TestPageTakesAHealthyReplicaForNoProblem(t *testing.T) {
	t.Parallel()
	redis := func(role string) *harness.Upstream {
		return harness.Listen(t, func(conn net.Conn) {
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				io.WriteString(conn, map[string]string{"PING": "+PONG\r\n", "ROLE": "*1\r\n$" + fmt.Sprint(len(role)) + "\r\n" + role + "\r\n"}[lines.Text()])
			}
		})
	}
	primary, replica := redis("master"), redis("slave")
	s := start(t, "%s {\nproxy %s %s {\nhealth_interval 100ms\nhealth_protocol redis {\nrole primary\n}\n}\n}", harness.FreeAddr(t), primary.Addr, replica.Addr)
	s.await(filter(replica.Addr), `\AAll is well$`, `^`+replica.Addr+` \| standby .*it is a replica`)
	replica.Close()
	s.await("", `\A1 problem$`, `1 of 2 upstreams down`)
}

// BenchmarkPage reports the CPU time that Caddy takes for one refresh, with 2,000 upstreams in 200 pools.
func BenchmarkPage(b *testing.B) {
	healthy := manyPools(200, 10)
	down := strings.ReplaceAll(healthy, ":1\n", ":1 {\nhealth_interval 1h\n}\n")
	for _, c := range []struct{ name, config, query, shows string }{
		{"healthy", healthy, "", "All is well"},
		{"healthy/all", healthy, "?all", "All is well"},
		{"healthy/filter", healthy, filter("127.1.7"), "All is well"},
		{"down/all", down, "?all", "^127.1.199.10:1 . down"},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := start(b, "%s", c.config)
			s.await(c.query, c.shows)
			before := s.CPU()
			for b.Loop() {
				get(b, s.url+c.query)
			}
			b.ReportMetric(float64((s.CPU()-before).Milliseconds())/float64(b.N), "cpu-ms/op")
		})
	}
}
