package upgrade

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/server"
	"github.com/caddy-ioloop/ioloop/internal/sharedport"
)

const (
	routingCheck = 20 * time.Millisecond
	// answerTime bounds the wait for the admin endpoint's last answers.
	answerTime = time.Second
)

// caddyService is the service of a real process.
type caddyService struct {
	exchange *handover.Exchange
	process  *server.Process
	ports    *sharedport.Ports
	logs     *logRelay
	log      *zap.Logger

	// An old process notes these while it has its config.
	admin      *http.Server
	lastConfig []byte // which keeps the logs and serves nothing
	listeners  addressSet
	unwrapped  addressSet // the Unix sockets that go straight to a site
	http3      []string   // the sites' sockets
}

func newService(r *root.Root) service {
	return &caddyService{
		exchange: handover.Of(r), process: server.Of(r), ports: sharedport.Of(r),
		logs: newLogRelay(r), log: observe.LogsOf(r).Logger(),
	}
}

func (s *caddyService) check(config []byte) error {
	if bytes.Contains(config, []byte(`"handler":"acme_server"`)) { // Caddy gives its config out with no spaces
		return errors.New("acme_server locks its database, so a second process cannot run this config; restart Caddy instead")
	}
	return nil
}

func (s *caddyService) handOut(config []byte) (b belongings, descriptors []int, err error) {
	b = belongings{Config: config, MemoryLimit: debug.SetMemoryLimit(-1)}
	s.lastConfig, err = configToRetireWith(config)
	if err != nil {
		return b, nil, err
	}
	b.Sockets, descriptors, err = s.process.HandOut()
	if err != nil {
		return b, nil, err
	}
	var ofCaddy, ofPorts []int
	b.UnixSockets, ofCaddy = handOutUnixSockets(b.Sockets, s.log)
	b.SharedPorts, ofPorts, err = s.ports.HandOut()
	if err != nil {
		return b, nil, err
	}
	b.ConfigFile, b.Adapter, err = caddycompat.LastConfig()
	if err != nil {
		s.log.Warn("the new process will ignore SIGUSR1", zap.Error(err))
	}
	s.logs.reopen()
	return b, slices.Concat(descriptors, ofCaddy, ofPorts), nil
}

func configToRetireWith(running []byte) ([]byte, error) {
	var config struct {
		Logging json.RawMessage
		Apps    struct {
			Ioloop struct {
				GracePeriod json.RawMessage `json:"grace_period"`
			}
		}
	}
	if err := json.Unmarshal(running, &config); err != nil {
		return nil, err
	}
	type object = map[string]any
	return json.Marshal(object{
		"admin":   object{"disabled": true, "config": object{"persist": false}},
		"logging": config.Logging,
		"apps":    object{"ioloop": object{"loops": 1, "grace_period": config.Apps.Ioloop.GracePeriod}},
	})
}

func (s *caddyService) retire(admin *http.Server) {
	if err := caddycompat.KeepSocketFiles(); err != nil {
		s.log.Warn("the old process may remove the files of the new one's Unix sockets; restart Caddy if it has any", zap.Error(err))
	}
	s.listeners = listeningAddresses()
	s.noteSites()
	s.process.StopAccepting()
	s.ports.StopAccepting()
	closeUnixSockets(s.unwrapped)

	noWait, cancel := context.WithCancel(context.Background()) // the upgrade's own request has yet to be answered
	cancel()
	_ = admin.Shutdown(noWait)
	s.admin = admin
}

func (s *caddyService) noteSites() {
	s.unwrapped = addressSet{}
	app, err := caddy.ActiveContext().AppIfConfigured("http")
	if err != nil {
		return
	}
	sites := app.(*caddyhttp.App)
	sites.ShutdownDelay = 0 // their ports stay open
	for _, site := range sites.Servers {
		for i, text := range site.Listen {
			s.http3 = append(s.http3, sharedport.HTTP3Sockets(sites, site, i)...)
			addresses, _ := server.ParseAddresses(text)
			if len(addresses) > 0 && addresses[0].IsUnixNetwork() && !s.ports.Wrapped(site.Listen) {
				name, _, _ := strings.Cut(addresses[0].Host, "|")
				s.unwrapped[name] = true
			}
		}
	}
}

func (s *caddyService) unload() {
	s.awaitLastClients()
	if err := caddy.Load(s.lastConfig, true); err != nil {
		s.log.Error("the old process cannot unload its config, and keeps its admin endpoint until it exits", zap.Error(err))
	}
	leaveHTTP3(s.http3, s.log)
}

// awaitLastClients keeps the config, with its certificates, HTTP servers and UDP sockets, while clients still need it.
// Caddy does not tell whether a site has read a client's first request, so any client of an unwrapped Unix socket counts.
func (s *caddyService) awaitLastClients() {
	const checks = 2 // in a row, since a client may be on its way to a loop
	check, limit := time.NewTicker(routingCheck), time.Now().Add(server.RoutingTime)
	defer check.Stop()
	for passed := 0; passed < checks && time.Now().Before(limit); <-check.C {
		passed++
		if s.ports.Accepting() || s.process.NeedsConfig() || len(s.unwrapped) > 0 && hasClientOf(s.unwrapped) {
			passed = 0
		}
	}
}

// open looks for the sites' clients too, of which Caddy tells nothing once their config has gone.
func (s *caddyService) open() (connections int, busy bool) {
	connections, delivering := s.process.CountOpen()
	servesHTTP3 := func(socket string) bool { // Caddy counts an inherited one as open for good
		return !strings.HasPrefix(socket, inheritedHTTP3) && sharedport.HTTP3IsOpen(socket)
	}
	return connections, connections > 0 || delivering || slices.ContainsFunc(s.http3, servesHTTP3) || hasClientOf(s.listeners)
}

func (s *caddyService) drain(grace bool) { s.process.DrainOld(grace) }

// stop does not go through Caddy's exit, which would tell systemd that the service is stopping, and remove the pid file.
func (s *caddyService) stop() {
	answered, cancel := context.WithTimeout(context.Background(), answerTime)
	defer cancel()
	_ = s.admin.Shutdown(answered) // the upgrade's own answer may be on its way
	_ = caddy.Stop()
	certmagic.CleanUpOwnLocks(context.Background(), caddy.Log())
	endClientsOf(s.listeners)
	s.logs.stop()
	debug.FreeOSMemory() // the first process may stay for long
}

func (s *caddyService) load(b belongings, descriptors []int) error {
	signal.Ignore(syscall.SIGPIPE)      // as caddy run does, so that a log whose reader has gone does not end the process
	debug.SetMemoryLimit(b.MemoryLimit) // as caddy run chose it
	if b.ConfigFile != "" {
		caddy.SetLastConfig(b.ConfigFile, b.Adapter, reloadFrom)
	}
	s.logs.hold()
	descriptors = s.process.Adopt(b.Sockets, descriptors)
	for i, key := range b.UnixSockets {
		held, err := caddycompat.AdoptUnixSocket(key, os.NewFile(uintptr(descriptors[i]), key))
		if err != nil {
			return err
		}
		s.exchange.AfterTakeOver(func() { _ = held.Close() }) // until then, a config that fails must not remove its file
	}
	if err := caddy.Load(b.Config, true); err != nil {
		return err
	}
	s.process.ActivateCurrent()
	return s.ports.Adopt(b.SharedPorts, descriptors[len(b.UnixSockets):])
}

func reloadFrom(file, adapter string) error {
	config, _, _, err := caddycmd.LoadConfig(file, adapter)
	if err != nil {
		return err
	}
	return caddy.Load(config, true)
}

func (s *caddyService) takeCharge(stopOld func()) {
	s.process.DrainWith(stopOld)
	caddy.TrapSignals()
}

func (s *caddyService) writePID(file string) {
	if file == "" {
		return
	}
	if err := caddy.PIDFile(file); err != nil {
		s.log.Error("cannot write the pid file", zap.Error(err))
	}
}

func (s *caddyService) noteTotals() { s.process.ReadStats() }
