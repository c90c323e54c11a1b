//go:build linux

package eventloop_test

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"regexp"
	"testing"

	"github.com/caddy-ioloop/ioloop/eventloop"
	"github.com/caddy-ioloop/ioloop/internal/looptest"
)

// beforeHandshake returns an accepted connection on which nothing has been said.
func beforeHandshake(t *testing.T, loop *eventloop.Loop) *wire {
	w := overTCP.accepted(t, loop)
	w.over = overTLS
	return w
}

func TestCloseNotifyIsToldFromABareFIN(t *testing.T) {
	loop := looptest.Start(t)
	for _, bare := range []bool{false, true} {
		w := overTLS.accepted(t, loop)
		input := w.collect()
		w.send([]byte("data"))
		if bare {
			succeed(t, w.socket.CloseWrite())
		} else {
			succeed(t, w.peer.(*tls.Conn).CloseWrite())
		}
		looptest.Receive(t, input.ended)
		sameBytes(t, input.data, []byte("data"))
		if got := looptest.Get(t, loop, w.stream.MissingCloseNotify); got != bare {
			t.Errorf("MissingCloseNotify is %v, want %v", got, bare)
		}
	}
}

func TestAPeerNeedNotWaitForOurCloseNotify(t *testing.T) {
	w := overTLS.accepted(t, looptest.Start(t)).echo()
	w.roundTrip()
	w.do((*eventloop.Stream).CloseWrite)
	release := hold(t, w.loop)
	succeed(t, w.peer.(*tls.Conn).CloseWrite())
	w.reset()
	release()
	w.expectCause(eventloop.CauseDone)
}

func TestABadRecordCutsTheStreamAfterTheGoodOnes(t *testing.T) {
	faults := map[string]func(record []byte) []byte{
		"cut short":  func(record []byte) []byte { return record[:len(record)-1] },
		"altered":    func(record []byte) []byte { record[len(record)-1]++; return record },
		"oversized":  func(record []byte) []byte { record[3] = 0xff; return record },
		"not TLS":    func([]byte) []byte { return []byte("GET / HTTP/1.1\r\n") },
		"of no type": func([]byte) []byte { return []byte{99, 3, 3, 0, 100} },
	}
	for name, spoil := range faults {
		t.Run(name, func(t *testing.T) {
			w := overTLS.accepted(t, looptest.Start(t))
			input := w.collect()
			w.send([]byte("good"))
			w.tap.write = func(record []byte) (int, error) {
				_, err := w.socket.Write(spoil(bytes.Clone(record)))
				return len(record), err
			}
			w.send([]byte("bad"))
			_ = w.socket.CloseWrite() // the reset may have come already
			w.expectCause(eventloop.CauseTLSError)
			sameBytes(t, input.data, []byte("good"))
			if input.sawEOF() {
				t.Error("it looked like an end in order")
			}
		})
	}
}

func TestSessionsAreResumedInBothRoles(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		loop, server, client := looptest.Start(t), looptest.ServerTLS(), looptest.ClientTLS()
		client.MaxVersion, client.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
		address := overTCP.listen(t, loop, func(s *eventloop.Stream) {
			s.AcceptTLS(context.Background(), server, 0).AddDoneCallback(func(*eventloop.Stream, error) {
				s.WriteString("hello")
				s.Close()
			})
		})
		for _, want := range []bool{false, true} {
			s, err := dialFrom(t, loop, eventloop.Dialer{TLS: client}, "tcp", address)
			succeed(t, err)
			input := (&wire{t: t, loop: loop, stream: s}).collect()
			looptest.Receive(t, input.ended)
			sameBytes(t, input.data, []byte("hello"))
			if got := looptest.Get(t, loop, s.TLS).DidResume; got != want {
				t.Errorf("%s: resumed is %v, want %v", tls.VersionName(version), got, want)
			}
		}
	}
}

// A rekeyer writes a TLS 1.3 client's records, because crypto/tls has no way to start a key update.
type rekeyer struct {
	t        *testing.T
	secret   []byte
	sequence uint64
}

func acceptFromRekeyer(t *testing.T, loop *eventloop.Loop) (*wire, *rekeyer) {
	var keyLog bytes.Buffer
	w, client := beforeHandshake(t, loop), localhostTLS()
	client.KeyLogWriter = &keyLog
	w.acceptTLS(looptest.ServerTLS(), client)
	if w.peer.(*tls.Conn).ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		t.Skip("crypto/tls prefers another cipher on this processor")
	}
	secret, err := hex.DecodeString(regexp.MustCompile(`CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)`).FindStringSubmatch(keyLog.String())[1])
	succeed(t, err)
	return w, &rekeyer{t: t, secret: secret}
}

// derive is HKDF-Expand-Label (RFC 8446, section 7.1).
func (r *rekeyer) derive(label string, size byte) []byte {
	label = "tls13 " + label
	derived, err := hkdf.Expand(sha256.New, r.secret, string([]byte{0, size, byte(len(label))})+label+"\x00", int(size))
	succeed(r.t, err)
	return derived
}

func (r *rekeyer) seal(contentWithType string) []byte {
	block, err := aes.NewCipher(r.derive("key", 16))
	succeed(r.t, err)
	aead, err := cipher.NewGCM(block)
	succeed(r.t, err)
	nonce := r.derive("iv", 12)
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^r.sequence)
	r.sequence++
	header := []byte{23, 3, 3, 0, byte(len(contentWithType) + aead.Overhead())}
	return aead.Seal(bytes.Clone(header), nonce, []byte(contentWithType), header)
}

func (r *rekeyer) data(text string) []byte { return r.seal(text + "\x17") }

// keyUpdate asks the other side to update its keys too.
func (r *rekeyer) keyUpdate() []byte {
	record := r.seal("\x18\x00\x00\x01\x01\x16")
	r.secret, r.sequence = r.derive("traffic upd", sha256.Size), 0
	return record
}

func TestAKeyUpdateIsAnsweredAtOnce(t *testing.T) {
	w, client := acceptFromRekeyer(t, looptest.Start(t))
	before := looptest.Get(t, w.loop, w.echo().stream.BytesOut)
	_, err := w.socket.Write(client.keyUpdate())
	succeed(t, err)
	w.until("it has answered", func(s *eventloop.Stream) bool { return s.BytesOut() > before })
	_, err = w.socket.Write(client.data("under new keys"))
	succeed(t, err)
	w.expect([]byte("under new keys"))
}

func TestKeyUpdatesFromAPeerThatNeverReadsCannotMakeMemoryGrow(t *testing.T) {
	w, client := acceptFromRekeyer(t, looptest.Start(t))
	upstream := overTCP.dialled(t, w.loop)
	w.do(func(s *eventloop.Stream) { eventloop.Relay(s, upstream.stream) })
	upstream.keepSending()
	w.until("its output is congested", (*eventloop.Stream).Congested)
	expectRest(t, w.loop)

	var records []byte
	for len(records) < eventloop.HighWater {
		records = append(append(records, client.keyUpdate()...), client.data("x")...)
	}
	_, _ = w.socket.Write(records) // it may be cut on the way
	w.expectCause(eventloop.CauseTLSError)
}
