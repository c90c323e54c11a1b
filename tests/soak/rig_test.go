package soak_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const (
	soakLoops       = 16
	soakDescriptors = 4096
	soakSilence     = 20 * time.Millisecond
	// The PROXY header of this client leads to the quiet routes at every door.
	soakQuietClient = "192.0.2.77"
)

// A soakRig is one caddy that offers every service at every door, and the servers behind it.
type soakRig struct {
	*harness.Caddy
	t         *testing.T
	ca        *harness.CA
	cert      harness.Cert
	doors     []soakDoor // two of our own, then two shared with a site
	quietDoor soakDoor   // for clients that send nothing at all
	udp       soakUDP
	faults    faultLedger

	upstreams              map[string]*soakUpstream
	web                    *http.Server
	webAddr, secureWebAddr string
	starved, tight         bool
	restingDescriptors     int
}

type soakDoor struct {
	addr         string
	shared, unix bool
}

type soakUpstream struct {
	*harness.Upstream
	tls   *tls.Config
	alive bool
}

func startSoakRig(t *testing.T) *soakRig {
	r := &soakRig{t: t, ca: harness.NewCA(t), upstreams: map[string]*soakUpstream{}}
	r.webAddr, r.secureWebAddr = harness.FreeAddr(t), harness.FreeAddr(t)
	r.cert, r.faults.ended = r.ca.Issue(), map[soakFault]time.Time{}
	for _, shared := range []bool{false, true} {
		r.doors = append(r.doors, soakDoor{harness.FreeAddr(t), shared, false}, soakDoor{harness.UnixAddr(t), shared, true})
	}
	r.quietDoor.addr = harness.FreeAddr(t)
	// A, B and C come and go. S and T stay, so each proxy always has somewhere to turn.
	r.startUpstream("A", harness.FreeAddr(t), nil)
	r.startUpstream("B", harness.UnixAddr(t), nil)
	r.startUpstream("C", harness.FreeAddr(t), r.ca.Server())
	r.startUpstream("S", harness.FreeAddr(t), nil)
	r.startUpstream("T", harness.FreeAddr(t), r.ca.Server())
	r.upstreams["G"] = &soakUpstream{Upstream: harness.Listen(t, func(conn net.Conn) { greetAndEcho(conn, "G", conn) })}
	r.startUDP()
	r.startWeb()
	t.Cleanup(func() { r.web.Close() })
	r.Caddy = harness.Start(t, r.config(soakLoops, r.routes("")))
	return r
}

// rest goes back to the first config, which also lets go of the connections kept alive to the web service.
func (r *soakRig) rest() {
	r.Reload(r.config(soakLoops, r.routes("")))
	for name, upstream := range r.upstreams {
		harness.Eventually(r.t, "the connections of upstream "+name+" to end", func() bool { return upstream.Open() == 0 })
	}
}

func (r *soakRig) config(loops int, routes string) string {
	return fmt.Sprintf(`{
		log access {
			include ioloop.log.access
			output discard
		}
		ioloop {
			loops %[1]d
			%[3]s %[4]s {
				%[2]s
			}
			%[7]s {
				%[8]s
			}
			%[9]s
		}
		servers {
			listener_wrappers {
				ioloop {
					%[2]s
				}
			}
		}
	}
	http://:%[6]s {
		bind 127.0.0.1 %[5]s
	}
	`, loops, routes, r.doors[0].addr, r.doors[1].addr, r.doors[3].addr, harness.Port(r.doors[2].addr),
		r.quietDoor.addr, r.quietRoutes(), r.udp.servers())
}

// quietRoutes lead to an upstream that speaks first, whether the client or on_silence wins the race.
func (r *soakRig) quietRoutes() string {
	proxy := "proxy " + r.upstreams["G"].Addr + " {\ndial_timeout 5m\n}"
	return fmt.Sprintf("matching_timeout 5m\n@ssh ssh\nroute @ssh {\n%s\n}\non_silence %v {\n%[1]s\n}", proxy, soakSilence)
}

// routes first unwrap whatever the client has chosen to come in, and then go by the name of a service.
// Every timeout outlasts the clients' patience, so a stall is reported as one and a slow machine is not.
func (r *soakRig) routes(balancing string) string {
	routes := `log
		matching_timeout 5m
		idle_timeout 5m
		max_connections 4000
		@forwarded proxy_protocol
		route @forwarded {
			proxy_protocol {
				timeout 5m
			}
		}
		@quiet remote_ip <quiet client>
		route @quiet {
			subroute {
				<quiet routes>
			}
		}
		@postgres postgres
		route @postgres {
			postgres_tls
		}
		@tls tls sni localhost
		route @tls {
			tls <cert> <key> {
				handshake_timeout 5m
			}
		}
	`
	for _, service := range soakServices {
		if service.handlers != "" {
			routes += fmt.Sprintf("@%[1]s regexp ^%[1]s\\n %d\nroute @%[1]s {\n%[3]s\n}\n", service.name, len(service.hello()), service.handlers)
		}
	}
	blanks := []string{
		"<cert>", r.cert.CertFile, "<key>", r.cert.KeyFile, "<web>", "http://" + r.webAddr,
		"<quiet client>", soakQuietClient, "<quiet routes>", r.quietRoutes(),
		"<secure web>", "https://" + r.secureWebAddr,
		"<balancing>", balancing + "\ndial_timeout 5m",
		"<upstream tls>", "tls_trust_pool file " + r.ca.File + "\ntls_timeout 5m",
	}
	for name, upstream := range r.upstreams {
		blanks = append(blanks, "<"+name+">", upstream.Addr)
	}
	return strings.NewReplacer(blanks...).Replace(routes)
}

// startUpstream starts a server that answers a line with its own name, and then echoes.
func (r *soakRig) startUpstream(name, address string, config *tls.Config) {
	upstream := harness.ListenOn(r.t, address, config, func(conn net.Conn) {
		in := bufio.NewReader(conn)
		proxyproto.Read(in) // if there is one
		hello, err := in.ReadString('\n')
		if err != nil {
			return // a health check
		}
		greetAndEcho(conn, name, in)
		if hello == "cut\n" {
			harness.Reset(conn)
		}
	})
	r.upstreams[name] = &soakUpstream{upstream, config, true}
}

// greetAndEcho hides both ends' types, so that io.Copy does not splice.
func greetAndEcho(conn net.Conn, greeting string, in io.Reader) {
	io.Copy(struct{ io.Writer }{conn}, io.MultiReader(strings.NewReader(greeting), struct{ io.Reader }{in}))
}

// startWeb starts the service behind fetch and lookup.
func (r *soakRig) startWeb() {
	directory := fmt.Sprintf(`{"upstream": %q}`, r.upstreams["S"].Addr)
	mux := http.NewServeMux()
	mux.HandleFunc("/directory", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, directory) })
	mux.HandleFunc("/body/{line}", func(w http.ResponseWriter, request *http.Request) {
		body := soakBody(request.PathValue("line"))
		if len(body)%2 == 0 { // the others are chunked, unless small
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		}
		w.Write(body)
	})
	listener, err := net.Listen("tcp", r.webAddr)
	harness.Must(r.t, err)
	secure, err := tls.Listen("tcp", r.secureWebAddr, r.ca.Server())
	harness.Must(r.t, err)
	r.web = &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}
	go r.web.Serve(listener)
	go r.web.Serve(secure)
}
