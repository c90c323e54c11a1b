package main

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// patience bounds every wait, so that a subject that hangs is a failure.
const patience = 30 * time.Second

// A rig is one running subject with upstreams of its own. Its exported names are what configs are made from.
type rig struct {
	scenario
	Dir, Config, Cert, Key, RouteMap string // files
	Host, Port, Listen, Admin        string // where the subject listens
	Upstream, Web, WebURL            string // the echoing upstream and the HTTP one
	BusyListen, Source               string // where the background's clients connect, and its upstream
	UDPUpstream                      string
	Collectors                       []*net.UDPConn

	program   *program
	processes processGroup
	source    *os.File // listens at Source
	exited    chan struct{}
	clientTLS *tls.Config
	echoing   atomic.Int64 // connections open at the upstream
	dialled   atomic.Int64 // connections from the scenario's Sources
	sessions  []*udpClient
	cleanups  []func()
}

// startRig returns once the subject accepts connections. Close the rig even after an error.
func startRig(s subject, sc scenario) (*rig, error) {
	if s.vary != nil {
		s.vary(&sc)
	}
	r := &rig{scenario: sc, program: s.program, Host: "127.0.0.1"}
	if r.IPv6 {
		r.Host = "::1"
	}
	for _, step := range []func() error{r.makeFiles, r.startUpstreams, r.startUDPUpstream, r.reserveSource, r.choosePorts, r.writeConfig, r.startSubject} {
		if err := step(); err != nil {
			return r, err
		}
	}
	return r, nil
}

func (r *rig) onClose(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

func (r *rig) close() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
	r.cleanups = nil
}

func (r *rig) path(name string) string { return filepath.Join(r.Dir, name) }

func (r *rig) makeFiles() (err error) {
	if r.Dir, err = os.MkdirTemp("", "ioloop-bench"); err != nil {
		return err
	}
	r.onClose(func() { _ = os.RemoveAll(r.Dir) })
	// HAProxy looks for the key under the certificate's name with .key added.
	r.Config, r.Cert, r.Key, r.RouteMap = r.path("config"), r.path("cert"), r.path("cert.key"), r.path("routes")

	var routeMap []byte
	for _, route := range r.RouteTable() {
		routeMap = fmt.Appendln(routeMap, route.Name, route.Pool)
	}
	err = errors.Join(os.WriteFile(r.RouteMap, routeMap, 0o600), os.WriteFile(r.path("download"), downloadSource(), 0o600))
	if err := errors.Join(err, r.writeCertificate()); err != nil {
		return err
	}
	r.clientTLS, err = clientTLSConfig(r.Cert)
	return err
}

func (r *rig) choosePorts() error {
	for _, address := range []*string{&r.Listen, &r.Admin, &r.BusyListen} {
		for *address == "" {
			listener, err := net.Listen("tcp", net.JoinHostPort(r.Host, "0"))
			if err != nil {
				return err
			}
			defer listener.Close()
			// A subject may listen for UDP there too, and another subject's sessions hold many ports.
			if socket, err := net.ListenPacket("udp", listener.Addr().String()); err == nil {
				defer socket.Close()
				*address = listener.Addr().String()
			}
		}
	}
	_, r.Port, _ = net.SplitHostPort(r.Listen)
	return nil
}

func (r *rig) writeConfig() error {
	asJSON, err := json.Marshal(r)
	if err := errors.Join(err, os.WriteFile(r.path("rig"), asJSON, 0o600)); err != nil {
		return err
	}
	if r.program.config == "" {
		return os.WriteFile(r.Config, asJSON, 0o600)
	}
	var text bytes.Buffer
	err = configs.ExecuteTemplate(&text, r.program.config, r)
	return errors.Join(err, os.WriteFile(r.Config, text.Bytes(), 0o600))
}

func (r *rig) startSubject() error {
	output, err := os.Create(r.path("output"))
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := pinnedCommand(r.TwoCores, r.program.command(r))
	cmd.Stdout, cmd.Stderr = output, output
	// A bare environment keeps the subject out of the home directory, and GOGC and its like out of the subject.
	cmd.Env = []string{"HOME=" + r.Dir, "PATH=" + os.Getenv("PATH")}
	if r.Loops > 0 {
		cmd.Env = append(cmd.Env, fmt.Sprint("GOMAXPROCS=", r.Loops)) // as on a machine with that many cores
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r.processes, r.exited = processGroup(cmd.Process.Pid), make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(r.exited)
	}()
	r.onClose(func() {
		r.processes.kill()
		<-r.exited
	})
	return r.await("listen", func() bool {
		conn, err := net.Dial("tcp", r.Listen)
		return err == nil && conn.Close() == nil && (!r.UDP.On || r.listensForUDP())
	})
}

// listensForUDP asks the kernel, since a datagram of ours would start a session.
func (r *rig) listensForUDP() bool {
	sockets, _ := os.ReadFile("/proc/net/udp")
	port, _ := strconv.Atoi(r.Port)
	return bytes.Contains(sockets, fmt.Appendf(nil, ":%04X 00000000:0000 ", port))
}

var errExited = errors.New("it exited")

func (r *rig) await(what string, done func() bool) error {
	for timeout := time.After(patience); !done(); {
		select {
		case <-r.exited:
			return errExited
		case <-timeout:
			return fmt.Errorf("it did not %s within %s", what, patience)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// explain adds the subject's last words to an error.
func (r *rig) explain(err error) error {
	output, _ := os.ReadFile(r.path("output"))
	if len(output) == 0 {
		return err
	}
	return fmt.Errorf("%w; its output ends:\n%s", err, bytes.TrimSpace(output[max(0, len(output)-600):]))
}

// ServerName is the name that clients ask for.
func (*rig) ServerName() string { return serverName }

// UpstreamAddress is the echoing upstream as a config gives it.
func (r *rig) UpstreamAddress() string {
	if r.UpstreamByName {
		return strings.Replace(r.Upstream, r.Host, "localhost", 1)
	}
	return r.Upstream
}

// Threads is how many threads or workers a peer gets.
func (r *rig) Threads() int {
	if r.TwoCores {
		return 2
	}
	return max(r.Loops, 1)
}

// DeadUpstreams are loopback addresses that refuse. They have the subject's own port, so nothing else can listen on all
// addresses there.
func (r *rig) DeadUpstreams() []string {
	addresses := make([]string, r.Dead)
	for i := range addresses {
		addresses[i] = fmt.Sprintf("127.1.%d.%d:%s", i/250, 1+i%250, r.Port)
	}
	return addresses
}

type namedRoute struct{ Name, Pool, Upstream string }

// RouteTable puts the clients' name last. The others lead to the HTTP upstream, where a misrouted client gets no echo.
func (r *rig) RouteTable() []namedRoute {
	var table []namedRoute
	for i := 1; i < r.Routes; i++ {
		table = append(table, namedRoute{fmt.Sprintf("tenant%d.test", i), "decoy", r.Web})
	}
	return append(table, namedRoute{serverName, "echo", r.Upstream})
}
