package quicwire

import "github.com/caddy-ioloop/ioloop/internal/tlswire"

const (
	// MaxHello is the size of the largest ClientHello. One with a post-quantum key takes under 2 KiB.
	MaxHello = 16 << 10
	// MaxPackets is how many packets may come before the hello is whole.
	MaxPackets = 64
)

// A HelloReader finds the ClientHello in the first datagrams of one connection. Its zero value is ready.
type HelloReader struct {
	version     Version
	destination ID
	keys        *Keys
	nextNumber  uint64
	packets     int
	stream      cryptoStream
}

// Add is given each datagram once, for as long as the hello is Partial. It neither keeps nor changes it.
//
// The first packet must be a sound Initial, or early data that has overtaken one. After that,
// packets that a server would drop are skipped, so that a stray one does not end the connection.
func (r *HelloReader) Add(datagram []byte) tlswire.Progress {
	padded := len(datagram) >= MinInitialDatagram
	for rest, more := datagram, true; more; {
		h, ok := ParseHeader(rest)
		if ok && r.packets == 0 {
			r.version, r.destination = h.Version, NewID(h.Destination)
		}
		ours := ok && h.Version == r.version && NewID(h.Destination) == r.destination
		var frames []byte
		opened := false
		if ours && h.Type == Initial && padded {
			frames, opened = r.open(h, rest)
		}
		r.packets++
		switch {
		case r.packets == 1 && !opened && (!ours || h.Type != ZeroRTT), opened && !r.stream.addFrames(frames):
			return tlswire.NotHello
		case r.progress() != tlswire.Partial:
			return r.progress()
		case r.packets >= MaxPackets:
			return tlswire.NotHello
		}
		rest = rest[h.size:]
		more = ok && len(rest) > 0
	}
	return tlswire.Partial
}

func (r *HelloReader) open(h Header, packet []byte) (frames []byte, ok bool) {
	if r.keys == nil {
		keys, err := ClientKeys(r.version, r.destination.Bytes())
		if err != nil {
			return nil, false
		}
		r.keys = keys
	}
	frames, number, ok := r.keys.open(h, packet, r.nextNumber)
	if ok {
		r.nextNumber = max(r.nextNumber, number+1)
	}
	return frames, ok
}

func (r *HelloReader) progress() tlswire.Progress {
	switch size, ok := tlswire.HelloSize(r.stream.data[:r.stream.ready]); {
	case !ok || size > MaxHello:
		return tlswire.NotHello
	case size == 0 || size > r.stream.ready:
		return tlswire.Partial
	}
	return tlswire.Whole
}

// Message returns the hello, once it is Whole.
func (r *HelloReader) Message() []byte {
	size, _ := tlswire.HelloSize(r.stream.data)
	return r.stream.data[:size]
}

// Version returns the version of the connection's first packet.
func (r *HelloReader) Version() Version { return r.version }
