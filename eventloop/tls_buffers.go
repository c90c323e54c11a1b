package eventloop

import (
	"bytes"
	"crypto/tls"
	"reflect"
	"unsafe"

	"github.com/caddy-ioloop/ioloop/eventloop/internal/buffer"
)

// A tls.Conn keeps its input buffers at their largest size for life: 4 KB after a handshake, and
// 50 KB after bulk data. It has no way to release them, so we reach them by reflection, and replace
// them only while they are empty. If a version of Go has other fields, they are left alone.
var (
	rawInputOffset, hasRawInput   = connField[bytes.Buffer]("rawInput") // ciphertext, decrypted in place
	plaintextOffset, hasPlaintext = connField[bytes.Reader]("input")    // the unread part of that
	messagesOffset, hasMessages   = connField[bytes.Buffer]("hand")     // of the handshake

	sharesTLSBuffers = hasRawInput && hasPlaintext && hasMessages
)

func connField[T any](name string) (offset uintptr, ok bool) {
	field, ok := reflect.TypeFor[tls.Conn]().FieldByName(name)
	return field.Offset, ok && len(field.Index) == 1 && field.Type == reflect.TypeFor[T]()
}

func fieldAt[T any](conn *tls.Conn, offset uintptr) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(conn), offset))
}

// lendBuffer gives tls.Conn a buffer to read records into.
func (t *tlsLayer) lendBuffer() {
	if !sharesTLSBuffers {
		return
	}
	if raw := fieldAt[bytes.Buffer](t.conn, rawInputOffset); raw.Cap() == 0 {
		t.lent = buffer.New(recordRoom)
		*raw = *bytes.NewBuffer(t.lent.Room())
	}
}

// releaseBuffers takes the buffers of tls.Conn that hold nothing.
func (t *tlsLayer) releaseBuffers() {
	if !sharesTLSBuffers {
		return
	}
	raw, plaintext := fieldAt[bytes.Buffer](t.conn, rawInputOffset), fieldAt[bytes.Reader](t.conn, plaintextOffset)
	if raw.Len() == 0 && plaintext.Len() == 0 {
		*raw, *plaintext = bytes.Buffer{}, bytes.Reader{}
		t.lent.Release()
	}
	if messages := fieldAt[bytes.Buffer](t.conn, messagesOffset); messages.Len() == 0 {
		*messages = bytes.Buffer{}
	}
}
