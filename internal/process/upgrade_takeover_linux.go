package process

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// TakeOver is the new process's half of [Upgrade], with the old one on standard input. It returns when this one is in charge.
func TakeOver(version, pidFile string) error {
	conn, _ := net.FileConn(os.Stdin)
	channel, ok := conn.(*net.UnixConn)
	if !ok {
		return errors.New("only a running Caddy starts this command; write caddy ioloop upgrade")
	}
	defer channel.Close()
	signal.Ignore(syscall.SIGPIPE) // as caddy run does, so that a log whose reader has gone does not end the process
	role.Store(takingOver)
	messages, answers := json.NewDecoder(channel), json.NewEncoder(channel)

	gaveWay := make(chan struct{})
	var unixSockets []io.Closer
	h, files, err := receiveHandover(channel, messages)
	if err == nil {
		go awaitOldProcess(messages, gaveWay)
		unixSockets = h.lendUnixSockets(files)
		err = h.apply(files)
	}
	if err != nil {
		return errors.Join(err, answers.Encode(successor{Error: err.Error()}))
	}
	if err := answers.Encode(successor{PID: os.Getpid(), Version: version, PIDFile: pidFile}); err != nil {
		return err
	}

	<-gaveWay
	caddy.TrapSignals() // not earlier: an orderly exit would let the upgrade succeed first, and then no process would serve
	if pidFile != "" {
		if err := caddy.PIDFile(pidFile); err != nil {
			logger.Error("cannot write the pid file", zap.Error(err))
		}
	}
	caddy.OnExit(func(context.Context) { tellOldProcesses(order{Stop: true}) })
	_ = answers.Encode(true)
	_, _ = io.Copy(io.Discard, channel) // it ends once the old process has told systemd, or has died
	for _, socket := range unixSockets {
		_ = socket.Close()
	}
	role.Store(inCharge)
	logger.Info("took over from the old process", zap.Int("pid", os.Getpid()), zap.String("version", version))
	_ = channel.CloseWrite() // Close would not end it, since standard input is the same socket
	return nil
}

// awaitOldProcess ends this process if the old one gives the upgrade up. It closes nothing, which would remove that one's files.
func awaitOldProcess(messages *json.Decoder, gaveWay chan<- struct{}) {
	if messages.Decode(new(bool)) != nil {
		os.Exit(caddy.ExitCodeFailedStartup)
	}
	close(gaveWay)
}

// apply returns once this process serves beside the old one.
func (h *handover) apply(files []*os.File) error {
	ownPath = h.Binary
	debug.SetMemoryLimit(h.MemoryLimit) // as caddy run chose it
	for _, ban := range h.Bans {
		Bans.Add(ban)
	}
	upstream.InheritDrains(h.Drains)
	process.handed = map[endpoint][]*os.File{}
	for _, s := range h.Sockets {
		e := endpoint{path: s.Path, ip: s.IP, port: s.Port, v4: s.V4, v6: s.V6, udp: s.UDP}
		for _, i := range s.Descriptors {
			process.handed[e] = append(process.handed[e], files[i])
		}
	}

	if err := caddy.Load(h.Config, true); err != nil {
		return err
	}
	activateSuccessor()
	for _, port := range h.Shared {
		if err := adoptKeptSocket(port.Address, files[port.Duplicate], files[port.Control]); err != nil {
			return err
		}
	}
	for _, old := range h.Old {
		channel, err := channelOf(files[old.Channel])
		if err != nil {
			return err
		}
		followOldProcess(channel, old.OldProcess)
	}
	return nil
}

// adoptKeptSocket comes once the port is active. The kernel still steers every client to this socket, and none to Caddy's new one.
func adoptKeptSocket(address string, duplicateFile, controlFile *os.File) error {
	duplicate, duplicateErr := listenerOf(duplicateFile)
	control, controlErr := listenerOf(controlFile)
	if err := errors.Join(duplicateErr, controlErr); err != nil {
		return err
	}
	if portFor(control.Addr()) == nil {
		return errors.New("its listener wrapper is not on " + address + ", where the running one is")
	}
	activePorts.Lock()
	defer activePorts.Unlock()
	keep(address, &keptSocket{duplicate, control.(*net.TCPListener)})
	return nil
}
