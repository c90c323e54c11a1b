package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/layer4/httpservice"
)

const blockSize = 64 << 10

var errStalled = errors.New("the client had stopped reading, and other replies needed its temporary file's space")

// disk has the temporary files of the whole process.
var disk = &spoolDisk{budget: 4 << 30, stallTime: 10 * time.Second, files: map[*spoolFile]struct{}{}}

// A spool keeps a body in a temporary file. The disk is used only off the loop, one job at a time.
type spool struct {
	owner   eventloop.Owner
	file    *spoolFile
	size    int64  // of the body
	stored  int64  // how much of that is in the file
	tail    []byte // the rest
	block   []byte // for reading
	offset  int64  // of the next read
	reading bool
}

func (s *session) newSpool() *spool {
	s.releaseOnClose()
	conn := s.conn
	evict := func() { conn.Loop().Post(func() { conn.Reset(eventloop.CauseOverLimit, errStalled) }) }
	return &spool{owner: conn, file: &spoolFile{evict: evict}}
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
	block := s.tail
	s.tail, s.stored = s.tail[:0], s.size
	return eventloop.RunInExecutor(s.owner, nil, func(context.Context) (struct{}, error) {
		if err := disk.append(s.file, block); err != nil {
			return struct{}{}, fmt.Errorf("%w: %w", httpservice.ErrOverloaded, err)
		}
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
	s.file.lastRead.Store(new(time.Now()))
	eventloop.RunInExecutor(s.owner, nil, func(context.Context) ([]byte, error) {
		if s.offset == s.stored {
			return s.tail, nil
		}
		n, err := s.file.ReadAt(s.block[:min(blockSize, s.stored-s.offset)], s.offset)
		return s.block[:n], err
	}).AddDoneCallback(func(block []byte, err error) {
		if !errors.Is(err, eventloop.ErrCanceled) {
			s.reading, s.offset = false, s.offset+int64(len(block))
			deliver(block, err)
		}
	})
	return false
}

func (s *spool) close() { go disk.remove(s.file) }

// A spoolDisk shares a budget among files. When that or the disk is full, stalled clients lose theirs.
type spoolDisk struct {
	budget    int64
	stallTime time.Duration

	mutex sync.Mutex // never taken on a loop
	used  int64
	files map[*spoolFile]struct{}
}

type spoolFile struct {
	*os.File
	evict    func()
	lastRead atomic.Pointer[time.Time] // nil until the client is being sent the file

	size    int64 // this and removed are under the disk's mutex
	removed bool
}

func (d *spoolDisk) append(f *spoolFile, block []byte) error {
	offset, err := d.allocate(f, int64(len(block)))
	for err == nil {
		if _, err = f.WriteAt(block, offset); !errors.Is(err, syscall.ENOSPC) || !d.evictStalled() {
			break
		}
		err = nil
	}
	return err
}

// allocate creates the file if need be, and returns the offset of size more bytes.
func (d *spoolDisk) allocate(f *spoolFile, size int64) (offset int64, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for d.used+size > d.budget {
		d.mutex.Unlock()
		evicted := d.evictStalled()
		if d.mutex.Lock(); !evicted {
			return 0, fmt.Errorf("temporary files may take %d MiB together; have the service send Content-Length, or use reply body", d.budget>>20)
		}
	}
	if f.removed {
		return 0, os.ErrClosed
	}
	if f.File == nil {
		if f.File, err = createTemp(); err != nil {
			return 0, err
		}
		d.files[f] = struct{}{}
	}
	d.used, f.size = d.used+size, f.size+size
	return f.size - size, nil
}

// evictStalled removes the file of the client that has read nothing for longest, and reports whether there was one.
func (d *spoolDisk) evictStalled() bool {
	var victim *spoolFile
	oldest := time.Now().Add(-d.stallTime)
	d.mutex.Lock()
	for f := range d.files {
		if read := f.lastRead.Load(); read != nil && read.Before(oldest) {
			victim, oldest = f, *read
		}
	}
	d.mutex.Unlock()
	if victim != nil {
		victim.evict()
		d.remove(victim)
	}
	return victim != nil
}

func (d *spoolDisk) remove(f *spoolFile) {
	d.mutex.Lock()
	delete(d.files, f)
	d.used -= f.size
	f.size, f.removed = 0, true
	d.mutex.Unlock()
	if f.File != nil {
		_ = f.Close() // nothing in it is needed any more
	}
}

// createTemp returns a file that has no name. In a container, the usual directory may be missing or read-only.
func createTemp() (*os.File, error) {
	var failures error
	for _, directory := range []string{os.TempDir(), caddy.AppDataDir(), "/dev/shm"} {
		file, err := os.CreateTemp(directory, "ioloop-fetch-")
		if err == nil {
			_ = os.Remove(file.Name()) // if that fails, the file still works
			return file, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, fmt.Errorf("set TMPDIR to a directory that Caddy can write to: %w", failures)
}
