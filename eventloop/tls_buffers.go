package eventloop

import (
	"bytes"
	"crypto/tls"
	"reflect"
	"unsafe"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
)

// A tls.Conn keeps its input buffers at their largest size while it is idle: 4 KB after a handshake, and
// up to 50 KB after bulk data. It has no way to release them, so we reach them by reflection, and replace
// them only while they are empty. If a version of Go has other fields, they are left alone.
var (
	rawInputOffset, hasRawInput   = connField[bytes.Buffer]("rawInput") // ciphertext, decrypted in place
	plaintextOffset, hasPlaintext = connField[bytes.Reader]("input")    // the unread part of that
	messagesOffset, hasMessages   = connField[bytes.Buffer]("hand")     // of the handshake

	// Go 1.28 releases hand by itself, and has pointers for the ciphertext.
	rawPointerOffset, hasRawPointer = connField[*bytes.Buffer]("rawInput")
	ownPointerOffset, hasOwnPointer = connField[*bytes.Buffer]("smallInput")

	sharesTLSBuffers = hasPlaintext && (hasRawInput || hasRawPointer && hasOwnPointer)
)

func connField[T any](name string) (offset uintptr, ok bool) {
	field, ok := reflect.TypeFor[tls.Conn]().FieldByName(name)
	return field.Offset, ok && len(field.Index) == 1 && field.Type == reflect.TypeFor[T]()
}

func fieldAt[T any](conn *tls.Conn, offset uintptr) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(conn), offset))
}

// rawInput returns the buffer that conn reads records into.
func rawInput(conn *tls.Conn) *bytes.Buffer {
	if hasRawInput {
		return fieldAt[bytes.Buffer](conn, rawInputOffset)
	}
	raw := fieldAt[*bytes.Buffer](conn, rawPointerOffset)
	if *raw == nil {
		*raw = new(bytes.Buffer)
	}
	// crypto/tls would give any other buffer to its own pool, with the storage that we have lent it.
	*fieldAt[*bytes.Buffer](conn, ownPointerOffset) = *raw
	return *raw
}

// lendBuffer gives tls.Conn a buffer to read records into.
func (t *tlsLayer) lendBuffer() {
	if !sharesTLSBuffers {
		return
	}
	if raw := rawInput(t.conn); raw.Cap() == 0 {
		t.lent = buffer.New(recordRoom)
		*raw = *bytes.NewBuffer(t.lent.Room())
	}
}

// releaseBuffers takes the buffers of tls.Conn that hold nothing.
func (t *tlsLayer) releaseBuffers() {
	if !sharesTLSBuffers {
		return
	}
	raw, plaintext := rawInput(t.conn), fieldAt[bytes.Reader](t.conn, plaintextOffset)
	if raw.Len() == 0 && plaintext.Len() == 0 {
		*raw, *plaintext = bytes.Buffer{}, bytes.Reader{}
		t.lent.Release()
	}
	if !hasMessages {
		return
	}
	if messages := fieldAt[bytes.Buffer](t.conn, messagesOffset); messages.Len() == 0 {
		*messages = bytes.Buffer{}
	}
}
