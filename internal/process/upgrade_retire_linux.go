package process

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/clock"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

const (
	// routingTime is how long a new client may keep the old config running. It is above the default matching_timeout.
	routingTime  = 5 * time.Second
	routingCheck = 20 * time.Millisecond
	// replyTime is how long it waits for the reply to a datagram, which may never come.
	replyTime = 2 * time.Second
	// retiredCheck is how often an old process counts its connections.
	retiredCheck = 250 * time.Millisecond
	// lastAnswerTime lets the answers on their way out, the upgrade's own among them, outlast a short drain.
	lastAnswerTime = time.Second
)

// A retirement is the rest of a process's life once another is in charge.
type retirement struct {
	OldProcess
	drain          *time.Duration
	config         []byte          // which keeps the logs and serves nothing
	unixSockets    []Address       // Caddy's own
	unwrapped      addressSet      // those of them that go straight to a site
	http3          []string        // the sites' sockets, apart from inherited ones
	sharedWithNext map[uint64]bool // the inodes of sockets
	pidFile        string
	reports        *net.UnixConn
}

func planRetirement(running json.RawMessage, options UpgradeOptions) (*retirement, error) {
	var config struct {
		Admin   struct{ Listen string }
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
	r := &retirement{OldProcess: OldProcess{PID: os.Getpid(), Version: options.Version, Since: time.Now()}, drain: options.Drain}

	r.unixSockets, r.unwrapped = unixAddresses(cmp.Or(config.Admin.Listen, caddy.DefaultAdminListen)), addressSet{}
	if sites := runningSites(); sites != nil {
		for _, server := range sites.Servers {
			r.noteSockets(sites, server)
		}
	}

	type object = map[string]any
	var err error
	r.config, err = json.Marshal(object{
		"admin":   object{"disabled": true, "config": object{"persist": false}},
		"logging": config.Logging,
		"apps":    object{"ioloop": object{"loops": 1, "grace_period": config.Apps.Ioloop.GracePeriod}},
	})
	return r, err
}

func (r *retirement) noteSockets(sites *caddyhttp.App, server *caddyhttp.Server) {
	for i, text := range server.Listen {
		for _, socket := range HTTP3Sockets(sites, server, i) {
			if !strings.HasPrefix(socket, "fdgram/") { // Caddy counts one that closeInheritedHTTP3 has closed as open for good
				r.http3 = append(r.http3, socket)
			}
		}
		for _, address := range unixAddresses(text) {
			if r.unixSockets = append(r.unixSockets, address); !Wrapped(server.Listen) {
				r.unwrapped[address.boundName()] = true
			}
		}
	}
}

func unixAddresses(text string) []Address {
	addresses, _ := ParseAddresses(text)
	return slices.DeleteFunc(addresses, func(a Address) bool { return !a.IsUnixNetwork() })
}

func runningSites() *caddyhttp.App {
	app, _ := caddy.ActiveContext().AppIfConfigured("http")
	sites, _ := app.(*caddyhttp.App)
	return sites
}

// retire gives up the ports and the admin endpoint, and leaves the process to exit after its last connection.
func (r *retirement) retire(next successor) OldProcess {
	role.Store(retired)
	if r.Since = time.Now(); r.drain != nil {
		r.Until = r.Since.Add(*r.drain)
	}
	forgetOldProcesses()
	go r.obey()
	if next.PIDFile != "" {
		r.pidFile = oldName(next.PIDFile)
		_ = caddy.PIDFile(r.pidFile) // Caddy removes the latest one at its exit
	}

	listeners := listeningAddresses()
	if err := stopAcceptingOn(r.unixSockets); err != nil {
		logger.Error("the old process may lose the last clients of a site's Unix socket", zap.Error(err))
	}
	atRisk := keepSocketFiles(r.unixSockets)
	stopAccepting()
	r.awaitLastClients()
	if sites := runningSites(); sites != nil {
		sites.ShutdownDelay = 0 // their ports stay open
	}
	if err := caddy.Load(r.config, true); err != nil {
		logger.Error("the old process cannot unload its config, and keeps its admin endpoint until it exits", zap.Error(err))
	}
	atRisk.restoreOnceRemoved()
	leaveUDPGroups(r.sharedWithNext)
	closeInheritedHTTP3()

	report := r.sendReport()
	logger.Info("another process has taken over, and this one exits after its last connection",
		zap.Int("pid", r.PID), zap.Int("new_pid", next.PID), zap.Int("connections", report.Connections))
	go r.exitWhenDrained(listeners)
	return report
}

func stopAccepting() {
	process.Lock()
	for e, s := range process.sockets {
		if e.udp { // it closes with the config
			for _, d := range s.datagrams {
				d.worker.loop.Post(d.stopReading)
			}
			continue
		}
		s.listener.Close()
		closeKeepingFile(s.opened)
		delete(process.sockets, e)
		for _, config := range process.started {
			delete(config.sockets, s)
		}
	}
	process.Unlock()

	activePorts.RLock()
	ports := slices.Clone(activePorts.list)
	activePorts.RUnlock()
	for _, p := range ports {
		_ = p.StopAccepting()
	}
}

// awaitLastClients keeps the config, with its certificates, HTTP servers and UDP sockets, while clients still need it.
//
// Caddy does not tell whether a site has read a client's first request, so any client of an unwrapped Unix socket counts.
func (r *retirement) awaitLastClients() {
	const checks = 2 // in a row, since a client may be on its way to a loop
	for passed, limit := 0, time.Now().Add(routingTime); passed < checks && time.Now().Before(limit); time.Sleep(routingCheck) {
		var needed atomic.Bool
		needed.Store(sharedAcceptors.Load() > 0 || len(r.unwrapped) > 0 && hasClientOf(r.unwrapped))
		eachWorker(func(w *worker) {
			w.eachConn(func(c client) {
				if needsConfig(c) {
					needed.Store(true)
				}
			})
		})
		if passed++; needed.Load() {
			passed = 0
		}
	}
}

// needsConfig reports whether a client may yet go to the sites, is new and on its way to a handler, or waits for a datagram.
func needsConfig(c client) bool {
	if shared, ok := c.(*sharedConnection); ok && shared.original != nil {
		return true
	}
	if s, ok := c.(*session); ok && s.owed > 0 && s.IdleFor() < replyTime {
		return true
	}
	return !c.known().Routed() && !c.Closed() && clock.Now()-c.kept().began < routingTime
}

func (r *retirement) report() OldProcess {
	report := r.OldProcess
	report.Connections, _ = countOpen()
	report.Upstreams = map[string]int{}
	for _, u := range upstream.Upstreams() {
		if u.Connections > 0 {
			report.Upstreams[u.Address] = u.Connections
		}
	}
	return report
}

func (r *retirement) sendReport() OldProcess {
	report := r.report()
	message, _ := json.Marshal(report)
	if len(message) > maxMessage {
		report.Upstreams = nil
		message, _ = json.Marshal(report)
	}
	_ = r.reports.SetWriteDeadline(time.Now().Add(retiredCheck))
	_, _ = r.reports.Write(message) // the process in charge may be gone
	return report
}

// countOpen also reports whether any upstream stream is still delivering what a departed client sent.
func countOpen() (clients int, delivering bool) {
	var open, closing atomic.Int64
	eachWorker(func(w *worker) {
		w.do(func() {
			open.Add(int64(w.open))
			closing.Add(int64(w.loop.Host().ClosingStreams()))
		})
	})
	return int(open.Load()), closing.Load() > 0
}

// obey carries out the orders of whichever process is in charge. If that one crashes, the connections here go on.
func (r *retirement) obey() {
	for message := make([]byte, maxMessage); ; {
		n, err := r.reports.Read(message)
		var o order
		if err != nil || json.Unmarshal(message[:n], &o) != nil {
			return
		}
		for _, ban := range o.Bans {
			Bans.Add(ban)
		}
		if o.CloseBanned {
			CloseBanned()
		}
		if o.Stop {
			_ = syscall.Kill(r.PID, syscall.SIGTERM)
		}
	}
}

// exitWhenDrained waits for the sites' clients too, of which Caddy tells nothing once their config has gone.
func (r *retirement) exitWhenDrained(listeners addressSet) {
	for earliestExit := time.Now().Add(lastAnswerTime); ; time.Sleep(retiredCheck) {
		open, delivering := countOpen()
		if open == 0 && !delivering && !hasClientOf(listeners) && !slices.ContainsFunc(r.http3, HTTP3IsOpen) {
			break
		}
		if !r.Until.IsZero() && time.Now().After(r.Until) {
			time.Sleep(time.Until(earliestExit))
			break
		}
		r.sendReport()
	}
	r.exit()
}

// exit does not go through Caddy's, which would tell systemd that the service is stopping.
func (r *retirement) exit() {
	process.Lock()
	process.exitAt = time.Now()
	process.Unlock()
	logger.Info("the old process exits", zap.Int("pid", r.PID))
	process.drain()
	_ = caddy.Stop() // which closes the logs
	certmagic.CleanUpOwnLocks(context.Background(), caddy.Log())
	if r.pidFile != "" {
		_ = os.Remove(r.pidFile)
	}
	os.Exit(caddy.ExitCodeSuccess)
}
