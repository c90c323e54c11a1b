package process

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caddy-ioloop/ioloop/internal/limits"
	"github.com/caddy-ioloop/ioloop/layer4/upstream"
)

// handoverFormat changes only when another release would misread a handover. Fields may be added without that.
const handoverFormat = 1

// A handover is all that a process gives to the next. It is sent as its descriptors, each with
// one byte, then a zero byte, then its JSON, in which a descriptor is its place in that order.
type handover struct {
	Format      int
	Binary      string
	MemoryLimit int64
	Config      json.RawMessage
	Bans        []limits.Ban
	Drains      []string
	Sockets     []handedSocket
	Shared      []handedSharedPort
	Unix        []handedUnixSocket
	Old         []handedOldProcess

	descriptors []int
}

type handedSocket struct {
	Path        string
	IP          netip.Addr
	Port        uint
	V4, V6, UDP bool
	Descriptors []int
}

type handedSharedPort struct {
	Address            string
	Duplicate, Control int
}

// A handedUnixSocket is one of Caddy's own.
type handedUnixSocket struct {
	Host       string // as the config has it, with any permissions
	Descriptor int
}

type handedOldProcess struct {
	OldProcess
	Channel int
}

// A successor is the new process's answer to a handover.
type successor struct {
	Error   string
	PID     int
	Version string
	PIDFile string
}

// collectHandover returns a handover whose descriptors must be closed, even with an error.
func collectHandover(config json.RawMessage, r *retirement) (*handover, error) {
	h := &handover{
		Format: handoverFormat, Binary: ownPath, MemoryLimit: debug.SetMemoryLimit(-1),
		Config: config, Bans: Bans.List(), Drains: upstream.Drains(),
	}
	var failure error
	addDescriptor := func(fd int) error {
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			h.descriptors = append(h.descriptors, duplicate)
		}
		return err
	}
	add := func(socket syscall.Conn) int {
		failure = cmp.Or(failure, withDescriptor(socket, addDescriptor))
		return len(h.descriptors) - 1
	}

	process.Lock()
	for e, s := range process.sockets {
		if e.isInherited() { // and so the next process has it too
			continue
		}
		handed := handedSocket{Path: e.path, IP: e.ip, Port: e.port, V4: e.v4, V6: e.v6, UDP: e.udp}
		if !e.udp {
			handed.Descriptors = []int{add(s.source)}
		}
		for _, d := range s.datagrams {
			fd, err := d.descriptor()
			if err == nil {
				err = addDescriptor(fd)
			}
			failure, handed.Descriptors = cmp.Or(failure, err), append(handed.Descriptors, len(h.descriptors)-1)
		}
		h.Sockets = append(h.Sockets, handed)
	}
	process.Unlock()

	KeepSharedSockets()
	activePorts.RLock()
	for address, kept := range keptSockets {
		h.Shared = append(h.Shared, handedSharedPort{address, add(kept.duplicate.(syscall.Conn)), add(kept.control)})
	}
	activePorts.RUnlock()

	for address, fd := range listenersOf(r.unixSockets) {
		_, missing := os.Stat(address.endpoint.path) // then it is better bound again
		isHanded := slices.ContainsFunc(h.Unix, func(s handedUnixSocket) bool { return s.Host == address.Host })
		if !isHanded && (missing == nil || !address.endpoint.hasFile()) {
			failure = cmp.Or(failure, addDescriptor(fd))
			h.Unix = append(h.Unix, handedUnixSocket{address.Host, len(h.descriptors) - 1})
		}
	}

	oldProcesses.Lock()
	for channel, old := range oldProcesses.byChannel {
		h.Old = append(h.Old, handedOldProcess{old, add(channel)})
	}
	oldProcesses.Unlock()

	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return h, err
	}
	defer theirs.Close()
	r.reports, h.Old = ours, append(h.Old, handedOldProcess{r.report(), add(theirs)})
	if failure != nil {
		_ = ours.Close()
	}
	return h, failure
}

// descriptor stays valid while the process's lock is held.
func (s *datagramSocket) descriptor() (int, error) {
	found := make(chan int, 1)
	s.worker.do(func() {
		if s.serving != nil {
			found <- s.serving.Descriptor()
		}
	})
	if len(found) == 0 {
		return 0, errors.New("a UDP socket is not being read, because its loop is stuck or descriptors are short")
	}
	return <-found, nil
}

func (h *handover) closeDescriptors() {
	for _, fd := range h.descriptors {
		_ = unix.Close(fd)
	}
	h.descriptors = nil
}

func (h *handover) send(channel *net.UnixConn) error {
	for _, fd := range h.descriptors {
		if _, _, err := channel.WriteMsgUnix([]byte{1}, unix.UnixRights(fd), nil); err != nil {
			return errors.Join(err, channel.CloseWrite())
		}
	}
	if _, err := channel.Write([]byte{0}); err != nil {
		return err
	}
	return json.NewEncoder(channel).Encode(h)
}

// receiveHandover leaves rest at the message that follows.
func receiveHandover(channel *net.UnixConn, rest *json.Decoder) (h *handover, files []*os.File, err error) {
	for mark, control := []byte{1}, make([]byte, unix.CmsgSpace(4)); ; {
		_, n, _, _, err := channel.ReadMsgUnix(mark, control)
		if err != nil {
			return nil, nil, err
		}
		if mark[0] == 0 {
			break
		}
		var rights []int
		if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
			rights, _ = unix.ParseUnixRights(&messages[0])
		}
		if len(rights) != 1 {
			return nil, nil, errors.New("a socket was lost on the way; raise the limit on open files")
		}
		files = append(files, os.NewFile(uintptr(rights[0]), "socket"))
	}
	if err := rest.Decode(&h); err != nil {
		return nil, nil, err
	}
	if h.Format != handoverFormat {
		return nil, nil, fmt.Errorf("it takes over in format %d, and the running process has format %d; restart Caddy instead", handoverFormat, h.Format)
	}
	return h, files, nil
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(pair[1]), "channel")
	if ours, err = channelOf(os.NewFile(uintptr(pair[0]), "channel")); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// channelOf closes file.
func channelOf(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	channel, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, cmp.Or(err, errors.New("it is not a Unix socket"))
	}
	return channel, nil
}
