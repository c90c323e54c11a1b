package sys

import (
	"encoding/binary"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// slotSize fits the largest datagram. The odd part keeps the slots' starts in different sets of the processor's cache.
const slotSize = 64<<10 + 192

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// An envelope is what a message's header points to, besides its data.
type envelope struct {
	control [16]uint64 // packet info of both IP versions, a segment size, and ECN bits
	peer    address
}

func (e *envelope) controlBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&e.control)), unsafe.Sizeof(e.control))
}

// A ReceiveBatch is room for one recvmmsg.
type ReceiveBatch struct {
	headers   [ReceiveBatchSize]mmsghdr
	envelopes [ReceiveBatchSize]envelope
	data      [ReceiveBatchSize]unix.Iovec
	messages  [ReceiveBatchSize]Message
	// slots is mapped, so that only the pages that datagrams reach take memory, and the collector counts none.
	slots []byte
}

// NewReceiveBatch returns a batch that must be closed.
func NewReceiveBatch() (*ReceiveBatch, error) {
	slots, err := unix.Mmap(-1, 0, ReceiveBatchSize*slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	_ = unix.Madvise(slots, unix.MADV_NOHUGEPAGE)
	b := &ReceiveBatch{slots: slots}
	for i := range b.headers {
		b.data[i].Base = &slots[i*slotSize]
		b.data[i].SetLen(slotSize)
		h, e := &b.headers[i], &b.envelopes[i]
		h.Name, h.Control, h.Iov = (*byte)(unsafe.Pointer(&e.peer)), &e.controlBytes()[0], &b.data[i]
		h.SetIovlen(1)
		b.rearm(i)
	}
	return b, nil
}

// rearm restores the lengths that the kernel overwrites.
func (b *ReceiveBatch) rearm(i int) {
	b.headers[i].Namelen = uint32(unsafe.Sizeof(address{}))
	b.headers[i].SetControllen(len(b.envelopes[i].controlBytes()))
}

// Close releases the batch's memory.
func (b *ReceiveBatch) Close() { _ = unix.Munmap(b.slots) }

// Receive reads up to limit messages from a socket whose own address is that of own. The messages are valid until the next call.
func (b *ReceiveBatch) Receive(fd int, own *Path, limit int) ([]Message, error) {
	n, err := result(syscall.RawSyscall6(unix.SYS_RECVMMSG, uintptr(fd), uintptr(unsafe.Pointer(&b.headers)), uintptr(min(limit, ReceiveBatchSize)), unix.MSG_DONTWAIT, 0, 0))
	for i := range n {
		h, e, m := &b.headers[i], &b.envelopes[i], &b.messages[i]
		m.Path.local, m.Path.localPort = own.local, own.localPort
		m.Path.setRemote(&e.peer)
		m.Data, m.Segment = b.slots[i*slotSize:][:h.length], int(h.length)
		m.Truncated, m.Broadcast = h.Flags&unix.MSG_TRUNC != 0, false
		m.Control = e.controlBytes()[:h.Controllen]
		m.readControl(m.Control)
		b.rearm(i)
	}
	return b.messages[:n], err
}

func (p *Path) setRemote(from *address) {
	p.remotePort = binary.BigEndian.Uint16(from.port())
	if from.Family == unix.AF_INET {
		p.remote, p.zone = netip.AddrFrom4(from.inet4().Addr).As16(), 0
	} else {
		p.remote, p.zone = from.Addr, from.Scope_id
	}
}

func (m *Message) readControl(control []byte) {
	for len(control) >= unix.CmsgLen(0) {
		header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		value := control[unix.CmsgLen(0):header.Len]
		switch at := unsafe.Pointer(unsafe.SliceData(value)); {
		case header.Level == unix.SOL_UDP && header.Type == unix.UDP_GRO && len(value) >= 4:
			m.Segment = int(*(*int32)(at))
		case header.Level == unix.IPPROTO_IP && header.Type == unix.IP_PKTINFO && len(value) >= unix.SizeofInet4Pktinfo:
			info := (*unix.Inet4Pktinfo)(at)
			local := info.Spec_dst // for a broadcast, the address to answer from
			if local == [4]byte{} {
				local = info.Addr // the datagram was queued before the option was set
			}
			m.Path.local, m.Broadcast = netip.AddrFrom4(local).As16(), local != info.Addr
		case header.Level == unix.IPPROTO_IPV6 && header.Type == unix.IPV6_PKTINFO && len(value) >= unix.SizeofInet6Pktinfo:
			switch local := netip.AddrFrom16((*unix.Inet6Pktinfo)(at).Addr); {
			case local.Is4In6():
			case local.IsMulticast():
				m.Broadcast = true
			default:
				m.Path.local = local.As16()
			}
		}
		control = control[min(unix.CmsgSpace(len(value)), len(control)):]
	}
}

// A SendBatch is the messages of one sendmmsg. They point to their data, and do not copy it.
type SendBatch struct {
	headers   [SendBatchSize]mmsghdr
	envelopes [SendBatchSize]envelope
	pieces    [SendBatchSize]unix.Iovec
	count     int
	used      int // pieces
}

// Reset empties the batch.
func (b *SendBatch) Reset() { b.count, b.used = 0, 0 }

// Add begins a message. With a segment above zero, the kernel cuts it into datagrams of that size.
func (b *SendBatch) Add(path *Path, addressing Addressing, segment int) {
	h, e := &b.headers[b.count], &b.envelopes[b.count]
	b.count++
	*h = mmsghdr{Msghdr: unix.Msghdr{Iov: &b.pieces[b.used], Control: &e.controlBytes()[0]}}
	if segment > 0 {
		*(*uint16)(h.addControl(unix.SOL_UDP, unix.UDP_SEGMENT, 2)) = uint16(segment)
	}
	if addressing == Connected {
		return
	}
	var size uintptr
	e.peer, size = encode(path.Remote()) // an IPv6 socket takes an IPv4 address too
	e.peer.Scope_id = path.zone
	h.Name, h.Namelen = (*byte)(unsafe.Pointer(&e.peer)), uint32(size)
	switch local := path.Local().Addr(); {
	case addressing == Bound:
	case local.Is4():
		*(*unix.Inet4Pktinfo)(h.addControl(unix.IPPROTO_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo)) = unix.Inet4Pktinfo{Spec_dst: local.As4()}
	default:
		*(*unix.Inet6Pktinfo)(h.addControl(unix.IPPROTO_IPV6, unix.IPV6_PKTINFO, unix.SizeofInet6Pktinfo)) = unix.Inet6Pktinfo{Addr: path.local, Ifindex: path.zone}
	}
}

// addControl returns the place for the new control message's value.
func (h *mmsghdr) addControl(level, kind int32, size int) unsafe.Pointer {
	at := unsafe.Add(unsafe.Pointer(h.Control), h.Controllen)
	header := (*unix.Cmsghdr)(at)
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(size))
	h.SetControllen(int(h.Controllen) + unix.CmsgSpace(size))
	return unsafe.Add(at, unix.CmsgLen(0))
}

// Append adds data to the last message. A batch takes SendBatchSize such pieces in all, and each message needs one.
func (b *SendBatch) Append(data []byte) {
	piece := &b.pieces[b.used]
	piece.Base = unsafe.SliceData(data)
	piece.SetLen(len(data))
	b.used++
	b.headers[b.count-1].Iovlen++
}

// Send sends the messages from first on, and returns how many went. An error is that of the first.
func (b *SendBatch) Send(fd, first int) (int, error) {
	if h := &b.headers[first]; b.count == first+1 && h.Controllen == 0 && h.Iovlen == 1 { // the kernel has less to copy
		_, err := result(syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(h.Iov.Base)), uintptr(h.Iov.Len),
			unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(h.Name)), uintptr(h.Namelen)))
		if err != nil {
			return 0, err
		}
		return 1, nil
	}
	return result(syscall.RawSyscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&b.headers[first])), uintptr(b.count-first), unix.MSG_DONTWAIT, 0, 0))
}
