package web

import (
	"io"
	"sync"
)

const (
	headSize  = 4 << 10
	chunkSize = 64 << 10
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// A body is output that waits for net/http. It grows by chunks, so that the loop copies each byte once.
type body struct {
	head   []byte // the first bytes, so that a short body takes little memory
	chunks []*[chunkSize]byte
	room   int // in the last chunk
}

func (b *body) append(p []byte) {
	if len(b.chunks) == 0 && len(b.head)+len(p) <= headSize {
		b.head = append(b.head, p...)
		return
	}
	for len(p) > 0 {
		if b.room == 0 {
			b.chunks, b.room = append(b.chunks, chunks.Get().(*[chunkSize]byte)), chunkSize
		}
		n := copy(b.chunks[len(b.chunks)-1][chunkSize-b.room:], p)
		p, b.room = p[n:], b.room-n
	}
}

// moveTo writes the body, which cannot be used again.
func (b *body) moveTo(w io.Writer) error {
	if len(b.head) > 0 {
		if _, err := w.Write(b.head); err != nil {
			return err
		}
	}
	for i, chunk := range b.chunks {
		filled := chunk[:]
		if i == len(b.chunks)-1 {
			filled = chunk[:chunkSize-b.room]
		}
		if _, err := w.Write(filled); err != nil {
			return err
		}
		b.chunks[i] = nil
		chunks.Put(chunk)
	}
	return nil
}
