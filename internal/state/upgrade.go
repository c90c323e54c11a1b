package state

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// carried is what a new process gets from the old one.
type carried struct {
	ID       string
	Contents carriedContents
	File     string // unless the old one could not read it
	IsSaved  bool
	Absent   map[Target]time.Duration
}

// carriedContents leave as a document and arrive decoded, so that one which cannot be read fails the upgrade.
// They travel compressed, after the document's size, because both processes make several copies on the way.
type carriedContents struct {
	document []byte
	contents
}

func (c carriedContents) GobEncode() ([]byte, error) {
	packed := bytes.NewBuffer(binary.BigEndian.AppendUint64(nil, uint64(len(c.document))))
	compressor, err := flate.NewWriter(packed, flate.BestSpeed)
	if err != nil {
		return nil, err
	}
	_, err = compressor.Write(c.document)
	err = errors.Join(err, compressor.Close())
	return packed.Bytes(), err
}

func (c *carriedContents) GobDecode(packed []byte) error {
	var size uint64
	input := bytes.NewReader(packed)
	err := binary.Read(input, binary.BigEndian, &size)
	if err != nil || size == 0 {
		return err
	}
	document := make([]byte, size)
	if _, err := io.ReadFull(flate.NewReader(input), document); err != nil {
		return err
	}
	c.contents, err = decode(document)
	return err
}

func (s *State) joinUpgrades() {
	s.toOld = handover.Handle(s.exchange, "settings", s.obey)
	handover.Carry(s.exchange, "bans, drains and weights", s.pack, s.unpack)
	s.exchange.OnRetire(s.retire)
}

// retire waits for a write that is under way, which could otherwise replace one of the next process's.
func (s *State) retire() {
	s.cluster.Swap(nil).stop()
	s.file.mu.Lock()
	defer s.file.mu.Unlock()
	if s.file.retry != nil {
		s.file.retry.Stop()
	}
}

func (s *State) pack() carried {
	s.file.mu.Lock()
	defer s.file.mu.Unlock()
	encoded, version := s.snapshot()
	c := carried{ID: s.id, Contents: carriedContents{document: encoded}, IsSaved: s.file.saved == version, Absent: map[Target]time.Duration{}}
	if s.file.known {
		c.File = s.file.path
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for target, since := range s.absent {
		c.Absent[target] = time.Since(since)
	}
	return c
}

func (s *State) unpack(c carried) {
	s.id = c.ID
	s.restore(c.Contents.contents)
	s.file.mu.Lock()
	defer s.file.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for target, age := range c.Absent {
		s.absent[target] = time.Now().Add(-age)
	}
	if c.File == "" {
		return
	}
	s.file.path, s.file.known, s.file.saved = c.File, true, s.version
	s.file.status.Store(&fileStatus{path: c.File})
	if !c.IsSaved {
		s.version++
	}
}

// tellOldProcesses returns how many connections they closed. They need drains too, for clients that are still being routed.
func (s *State) tellOldProcesses(news changes) (closed int) {
	if news.count() == 0 || len(s.exchange.Old()) == 0 {
		return 0
	}
	for _, n := range s.toOld.AskOld(carriedContents{document: contents{changes: news}.encode()}) {
		closed += n
	}
	return closed
}

// obey takes the changes of the process in charge.
func (s *State) obey(order carriedContents, _ []int) (closed int) {
	s.mu.Lock()
	news := s.merge(order.changes)
	s.mu.Unlock()
	return s.enforce(news)
}
