package reverseecho

import "github.com/caddy-ioloop/ioloop/layer4"

// HandleSession implements layer4.SessionHandler.
func (h *Handler) HandleSession(s *layer4.Session) { s.SetReceiver(datagramEcho{h}) }

// datagramEcho answers each datagram with one datagram.
type datagramEcho struct{ *Handler }

func (e datagramEcho) OnDatagram(s *layer4.Session, datagram []byte) {
	switch e.Mode {
	case modeLines:
		lines := layer4.Lines{Max: len(datagram) + 1}
		for rest := datagram; len(rest) > 0; {
			line, n, _ := lines.Cut(rest, true)
			reverseText(line.Text)
			rest = rest[n:]
		}
		s.Send(datagram)
	case modeTornado:
		spare := scratch.Get().(*[]byte)
		*spare = appendWithRepr((*spare)[:0], datagram)
		s.Send(*spare)
		scratch.Put(spare)
	default:
		reversePieces(datagram, len(datagram))
		s.Send(datagram)
	}
}
