package fetch

import (
	"sync/atomic"

	"github.com/caddy-ioloop/ioloop/eventloop"
)

const (
	// spoolBudget is what the spools of the whole process may take together.
	spoolBudget = 256 << 20
	blockSize   = 64 << 10
)

var spoolsTotal atomic.Int64

// A spool holds a body until its length is known. It is in blocks, so that no step copies much.
type spool struct {
	blocks [][]byte
	size   int64 // of all that was added
}

// add reports whether there was room.
func (s *spool) add(piece []byte) bool {
	for len(piece) > 0 {
		if s.size%blockSize == 0 {
			if spoolsTotal.Add(blockSize) > spoolBudget {
				spoolsTotal.Add(-blockSize)
				s.release() // at once, so that another body does not fail too
				return false
			}
			s.blocks = append(s.blocks, make([]byte, 0, blockSize))
		}
		last := &s.blocks[len(s.blocks)-1]
		n := min(len(piece), blockSize-len(*last))
		*last, piece = append(*last, piece[:n]...), piece[n:]
		s.size += int64(n)
	}
	return true
}

// writeTo writes as much as the stream takes, and reports whether that was all.
func (s *spool) writeTo(stream *eventloop.Stream) bool {
	for len(s.blocks) > 0 && !stream.Congested() {
		stream.Write(s.blocks[0])
		s.blocks[0], s.blocks = nil, s.blocks[1:]
		spoolsTotal.Add(-blockSize)
	}
	return len(s.blocks) == 0
}

func (s *spool) release() {
	spoolsTotal.Add(-int64(len(s.blocks)) * blockSize)
	*s = spool{}
}
