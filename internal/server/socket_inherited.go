package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
	"github.com/caddy-ioloop/ioloop/layer4/netaddr"
)

// inheritedPrefix begins the path of an endpoint that is a descriptor. That of a Unix socket begins with / or @.
const inheritedPrefix = "fd/"

func (e endpoint) isInherited() bool { return strings.HasPrefix(e.path, inheritedPrefix) }
func (e endpoint) hasFile() bool     { return strings.HasPrefix(e.path, "/") }

// ParseListenAddress is [netaddr.Parse] with fd/ and fdgram/ too. It does not look at the descriptor, which `caddy validate` lacks.
func ParseListenAddress(text string) (caddy.NetworkAddress, error) {
	network, number, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	if network != "fd" && network != "fdgram" {
		return netaddr.Parse(text)
	}
	fd, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return caddy.NetworkAddress{}, fmt.Errorf("%q has no descriptor's number; write for example %s/3", text, network)
	}
	return caddy.NetworkAddress{Network: network, Host: strconv.FormatUint(fd, 10)}, nil
}

// adoptHanded opens the sockets of the process that this one replaces. They get their users as those of an earlier config would.
func (p *Process) adoptHanded(loops int) error {
	defer clear(p.handed)
	for e, files := range p.handed {
		s, err := p.adoptSocket(e, files, loops)
		if err != nil {
			return err
		}
		p.sockets[e] = s
	}
	return nil
}

// closeUnused is for a handed socket whose host name has another address by now.
func (p *Process) closeUnused() {
	for e, s := range p.sockets {
		if s.users == 0 {
			s.close()
			delete(p.sockets, e)
		}
	}
}

// adoptSocket is openSocket for sockets that are bound already. It closes the files.
func (p *Process) adoptSocket(e endpoint, files []*os.File, loops int) (*socket, error) {
	s := &socket{endpoint: e}
	if !e.udp {
		opened, err := sockfd.Listener(files[0])
		if err != nil {
			return nil, err
		}
		source := opened.(syscall.Conn)
		if file, err := os.Stat(e.path); err == nil && e.hasFile() {
			opened = fileOwner{opened, e.path, file, p.exchange}
		}
		return s, s.listenOn(opened, source)
	}
	for _, file := range files {
		opened, err := net.FilePacketConn(file)
		err = errors.Join(err, file.Close())
		if err != nil {
			s.close()
			return nil, err
		}
		s.datagrams = append(s.datagrams, &datagramSocket{
			worker: p.nextWorker(loops), server: &s.server, endpoint: e, index: len(s.datagrams), opened: opened, source: opened.(syscall.Conn),
		})
	}
	return s, nil
}

// A fileOwner removes its Unix socket's file when it closes, as Caddy's listener does, unless another process or socket has that now.
type fileOwner struct {
	net.Listener
	path     string
	file     fs.FileInfo
	exchange *handover.Exchange
}

func (l fileOwner) Close() error {
	phase := l.exchange.Phase()
	shared := phase == handover.TakingOver || phase == handover.Retired
	if now, err := os.Stat(l.path); err == nil && os.SameFile(now, l.file) && !shared {
		_ = os.Remove(l.path)
	}
	return l.Listener.Close()
}
