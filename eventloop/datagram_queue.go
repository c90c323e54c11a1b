package eventloop

import (
	"encoding/binary"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
)

// MaxQueuedBytes is what a DatagramQueue holds. Each datagram takes two bytes more than its size, so the largest fits.
const MaxQueuedBytes = 64 << 10

const lengthSize = 2

// A DatagramQueue holds copies of datagrams, in order. Its zero value is ready, and it holds no memory while it is empty.
type DatagramQueue struct {
	buffer    buffer.Buffer
	firstLent bool // to a Receive
}

// Push adds a datagram, and reports whether there was room.
func (q *DatagramQueue) Push(datagram []byte) bool {
	if q.buffer.Len()+lengthSize+len(datagram) > MaxQueuedBytes {
		return false
	}
	var length [lengthSize]byte
	binary.NativeEndian.PutUint16(length[:], uint16(len(datagram)))
	q.buffer.Append(length[:])
	q.buffer.Append(datagram)
	return true
}

// Empty reports whether the queue has no datagram.
func (q *DatagramQueue) Empty() bool { return q.buffer.Len() == 0 }

// All yields the datagrams, oldest first. The queue must not change meanwhile.
func (q *DatagramQueue) All(yield func(datagram []byte) bool) {
	for rest := q.buffer.Bytes(); len(rest) > 0; {
		datagram := firstDatagram(rest)
		if rest = rest[lengthSize+len(datagram):]; !yield(datagram) {
			return
		}
	}
}

// First returns the oldest datagram of a queue that is not empty. It is valid until the queue changes.
func (q *DatagramQueue) First() []byte { return firstDatagram(q.buffer.Bytes()) }

// Pop removes the oldest datagram of a queue that is not empty.
func (q *DatagramQueue) Pop() {
	q.buffer.Discard(lengthSize + len(q.First()))
	q.firstLent = false
}

// PopWith removes the oldest datagram and calls f with it, which may change the queue.
func (q *DatagramQueue) PopWith(f func(datagram []byte)) {
	withCopy(q.First(), func(datagram []byte) {
		q.Pop()
		f(datagram)
	})
}

func withCopy(datagram []byte, f func([]byte)) {
	borrowed := buffer.New(max(len(datagram), 1))
	borrowed.Append(datagram)
	f(borrowed.Bytes())
	borrowed.Release()
}

// Clear empties the queue, and returns how many datagrams it had.
func (q *DatagramQueue) Clear() (n int) {
	for range q.All {
		n++
	}
	q.buffer.Release()
	q.firstLent = false
	return n
}

func firstDatagram(queued []byte) []byte {
	end := lengthSize + int(binary.NativeEndian.Uint16(queued))
	return queued[lengthSize:end:end]
}
