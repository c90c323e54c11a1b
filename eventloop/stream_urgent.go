package eventloop

import "github.com/caddy-ioloop/ioloop/eventloop/internal/sys"

// Receivers get TCP's urgent byte in its place among the others. A relay sends it on as urgent.

// urgentMarks count the bytes up to and including the latest urgent one. TCP too remembers only the latest.
type urgentMarks struct{ in, out int64 }

// noteUrgentByte comes before a read, which never goes past an urgent byte unless it starts there.
func (s *Stream) noteUrgentByte() {
	if sys.AtUrgentByte(int(s.fd)) {
		s.urgent, s.extra().urgent.in = true, s.bytesIn+1
	}
}

// passUrgentByte is called with the size of the input that is about to be written to sink.
func (s *Stream) passUrgentByte(sink *Stream, size int) {
	if s.rare == nil || sink.isUnix() || s.transport != s.bottom() || sink.transport != sink.bottom() {
		return
	}
	if upTo := s.rare.urgent.in - (s.bytesIn - int64(size)); upTo > 0 && upTo <= int64(size) {
		sink.extra().urgent.out = sink.bytesOut + int64(sink.Buffered()) + upTo
	}
}

// sendToUrgentByte sends some of p, and stops before and after the urgent byte.
func (s *Stream) sendToUrgentByte(p []byte) (int, error) {
	before := s.rare.urgent.out - s.bytesOut - 1
	if before == 0 {
		return sys.SendUrgent(int(s.fd), p[0])
	}
	return sys.Send(int(s.fd), p[:min(before, int64(len(p)))])
}
