package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

const blockSize = 64 << 10

var errStalled = errors.New("the client had stopped reading, and other replies needed its space in the temporary file")

// A spool keeps a body in the temporary file. The disk is used only off the loop, one job at a time.
type spool struct {
	owner   eventloop.Owner
	disk    *spoolDisk
	body    *storedBody
	size    int64  // of the body
	stored  int64  // how much of that is in the file, in whole blocks
	tail    []byte // the rest
	block   []byte // for reading
	offset  int64  // of the next read
	reading bool
}

func (s *session) newSpool() *spool {
	s.releaseOnClose()
	conn := s.conn
	evict := func() { conn.Loop().Post(func() { conn.Reset(eventloop.CauseOverLimit, errStalled) }) }
	return &spool{owner: conn, disk: &s.handler.storage.disk, body: &storedBody{evict: evict}}
}

// write adds to the body, and returns what to wait for before the next call, if anything.
func (s *spool) write(pieces ...[]byte) *signal {
	for _, piece := range pieces {
		s.tail = append(s.tail, piece...)
		s.size += int64(len(piece))
	}
	if len(s.tail) < blockSize {
		return nil
	}
	s.stored = s.size - s.size%blockSize
	return eventloop.RunInExecutor(s.owner, nil, func(context.Context) (struct{}, error) {
		rest := s.tail
		for ; len(rest) >= blockSize; rest = rest[blockSize:] {
			if err := s.disk.append(s.body, rest[:blockSize]); err != nil {
				return struct{}{}, fmt.Errorf("%w: %w", httpservice.ErrOverloaded, err)
			}
		}
		s.tail = append(s.tail[:0], rest...)
		return struct{}{}, nil
	})
}

// readNext has the loop call deliver with the next block, unless one is being read. It reports whether all have been delivered.
func (s *spool) readNext(deliver func([]byte, error)) (done bool) {
	if s.reading || s.offset == s.size {
		return !s.reading
	}
	if s.block == nil {
		// A client that stops reading must not keep the large buffer that was used for writing.
		s.block, s.tail = make([]byte, blockSize), bytes.Clone(s.tail)
	}
	s.reading = true
	s.body.lastRead.Store(new(time.Now()))
	eventloop.RunInExecutor(s.owner, nil, func(context.Context) ([]byte, error) {
		if s.offset == s.stored {
			return s.tail, nil
		}
		if err := s.body.read(s.offset/blockSize, s.block); err != nil {
			return nil, err
		}
		return s.block, nil
	}).AddDoneCallback(func(block []byte, err error) {
		if !errors.Is(err, eventloop.ErrCanceled) {
			s.reading, s.offset = false, s.offset+int64(len(block))
			deliver(block, err)
		}
	})
	return false
}

func (s *spool) close() { go s.disk.remove(s.body) }
