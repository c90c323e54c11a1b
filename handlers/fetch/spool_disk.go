package fetch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddy-ioloop/ioloop/internal/sparse"
)

// A spoolDisk keeps bodies in the blocks of one temporary file, so that they take no descriptors from
// clients or from Caddy. When its budget or the disk is full, stalled clients lose theirs. No loop may call it.
type spoolDisk struct {
	budget    int64
	stallTime time.Duration

	mutex  sync.Mutex
	file   *os.File // open while any body has a block
	size   int64
	free   []int64 // the offsets of blocks that no body has
	bodies map[*storedBody]struct{}
}

type storedBody struct {
	evict    func()
	lastRead atomic.Pointer[time.Time] // nil until the client is being sent the body

	mutex   sync.Mutex // held through a read or a write, lest the block go to another client meanwhile
	file    *os.File
	blocks  []int64 // their offsets
	removed bool
}

// append adds one whole block to a body that is not being read yet.
func (d *spoolDisk) append(b *storedBody, block []byte) error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.removed {
		return os.ErrClosed
	}
	err := d.allocate(b)
	for errors.Is(err, errOverBudget) && d.evictStalled() {
		err = d.allocate(b)
	}
	if err != nil {
		return err
	}
	for {
		if _, err := b.file.WriteAt(block, b.blocks[len(b.blocks)-1]); !errors.Is(err, syscall.ENOSPC) || !d.evictStalled() {
			return err
		}
	}
}

func (b *storedBody) read(index int64, block []byte) error {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.removed {
		return errStalled
	}
	_, err := b.file.ReadAt(block, b.blocks[index])
	return err
}

var errOverBudget = errors.New("have the service send Content-Length, or use reply body")

// allocate gives b one more block.
func (d *spoolDisk) allocate(b *storedBody) (err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.file == nil {
		d.file, err = createTemp()
		if err != nil {
			return err
		}
	}
	switch last := len(d.free) - 1; {
	case last >= 0:
		b.blocks, d.free = append(b.blocks, d.free[last]), d.free[:last]
	case d.size < d.budget:
		b.blocks, d.size = append(b.blocks, d.size), d.size+blockSize
	default:
		return fmt.Errorf("stored bodies may take %d MiB together; %w", d.budget>>20, errOverBudget)
	}
	b.file, d.bodies[b] = d.file, struct{}{}
	return nil
}

// evictStalled removes the body of the client that has read nothing for longest, and reports whether there was one.
func (d *spoolDisk) evictStalled() bool {
	var victim *storedBody
	oldest := time.Now().Add(-d.stallTime)
	d.mutex.Lock()
	for b := range d.bodies {
		if read := b.lastRead.Load(); read != nil && read.Before(oldest) {
			victim, oldest = b, *read
		}
	}
	d.mutex.Unlock()
	if victim != nil {
		victim.evict()
		d.remove(victim)
	}
	return victim != nil
}

func (d *spoolDisk) remove(b *storedBody) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	blocks := b.blocks
	b.blocks, b.removed = nil, true
	if len(blocks) == 0 {
		return
	}
	for _, offset := range blocks {
		sparse.Discard(b.file, offset, blockSize)
	}
	slices.Reverse(blocks) // so that the next body gets them in order

	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.free = append(d.free, blocks...)
	delete(d.bodies, b)
	if len(d.bodies) == 0 {
		_ = d.file.Close() // nothing in it is needed any more
		d.file, d.size, d.free = nil, 0, nil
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
