package quicwire_test

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"pgregory.net/rapid"

	"github.com/caddy-ioloop/ioloop/internal/firstbytes"
	"github.com/caddy-ioloop/ioloop/internal/quicwire"
	"github.com/caddy-ioloop/ioloop/internal/tlswire"
)

const full = quicwire.MinInitialDatagram

var message = firstbytes.Padded(firstbytes.Hello("a.test", "h3"), 1500)[tlswire.HeaderSize:]

func client() *firstbytes.QUIC { return &firstbytes.QUIC{Destination: "12345678"} }

// read returns the first final outcome, and how many datagrams it took.
func read(r *quicwire.HelloReader, datagrams ...string) (progress tlswire.Progress, n int) {
	for ; n < len(datagrams) && progress == tlswire.Partial; n++ {
		progress = r.Add([]byte(datagrams[n]))
	}
	return progress, n
}

// The values are from appendix A of RFC 9001 and of RFC 9369.
func TestKeysAreThoseOfTheRFCs(t *testing.T) {
	for version, want := range map[quicwire.Version]string{quicwire.V1: "fa044b2f42a3fd3b46fb255c", quicwire.V2: "91f73e2351d8fa91660e909f"} {
		keys, err := quicwire.ClientKeys(version, []byte("\x83\x94\xc8\xf0\x3e\x51\x57\x08"))
		if err != nil {
			t.Fatal(err)
		}
		if got := hex.EncodeToString(keys.Nonce(0)); got != want {
			t.Errorf("%v: the IV is %s, want %s", version, got, want)
		}
	}
}

func TestPostQuantumHelloOfARealClientIsRead(t *testing.T) {
	for version, want := range map[quic.Version]quicwire.Version{quic.Version1: quicwire.V1, quic.Version2: quicwire.V2} {
		server, err := net.ListenPacket("udp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer server.Close()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		config := &tls.Config{ServerName: "a.test", NextProtos: []string{"h3"}, CurvePreferences: []tls.CurveID{tls.X25519MLKEM768}}
		go quic.DialAddr(ctx, server.LocalAddr().String(), config, &quic.Config{Versions: []quic.Version{version}})

		var r quicwire.HelloReader
		server.SetReadDeadline(time.Now().Add(time.Minute))
		datagrams := 0
		for buffer, progress := make([]byte, 2048), tlswire.Partial; progress != tlswire.Whole; datagrams++ {
			n, _, err := server.ReadFrom(buffer)
			if progress = r.Add(buffer[:n]); err != nil || progress == tlswire.NotHello {
				t.Fatalf("%v: datagram %d is refused: %v", version, datagrams, err)
			}
		}
		hello, ok := tlswire.ParseHello(r.Message())
		if !ok || hello.ServerName != "a.test" || !slices.Equal(hello.Protocols, []string{"h3"}) || r.Version() != want || datagrams < 2 {
			t.Errorf("%v: got %+v of %v in %d datagrams", version, hello, r.Version(), datagrams)
		}
	}
}

func TestHelloIsTheSameHoweverItIsSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := &firstbytes.QUIC{
			Version:     rapid.SampledFrom([]quicwire.Version{quicwire.V1, quicwire.V2}).Draw(t, "version"),
			Destination: string(rapid.SliceOfN(rapid.Byte(), 0, quicwire.MaxID).Draw(t, "id")),
			Token:       strings.Repeat("t", rapid.IntRange(0, 100).Draw(t, "token")),
			NumberSize:  rapid.IntRange(1, 4).Draw(t, "number size"),
			Number:      rapid.Uint64Range(0, 200).Draw(t, "number"),
		}
		noise := rapid.SampledFrom([]string{"", "\x00\x00\x00", "\x01", "\x02\x05\x00\x01\x00\x01\x01", "\x03\x00\x00\x00\x00\x01\x02\x03"})
		var frames []string
		for at := 0; at < len(message); {
			from, to := max(0, at-rapid.IntRange(0, 20).Draw(t, "overlap")), min(len(message), at+rapid.IntRange(100, 900).Draw(t, "size"))
			frames, at = append(frames, noise.Draw(t, "noise")+firstbytes.Crypto(from, message[from:to])), to
		}
		var datagrams []string
		for group := range slices.Chunk(rapid.Permutation(frames).Draw(t, "frames"), rapid.IntRange(1, 3).Draw(t, "frames a datagram")) {
			switch rapid.IntRange(0, 3).Draw(t, "layout") {
			case 0:
				datagrams = append(datagrams, q.Initial(strings.Join(group, ""), full))
			case 1: // coalesced
				datagrams = append(datagrams, q.Initial(group[0], 0)+q.Initial(strings.Join(group[1:], "")+"\x01", full))
			case 2: // padded outside the packet
				datagrams = append(datagrams, q.Initial(strings.Join(group, ""), 0)+string(make([]byte, full)))
			case 3: // with early data
				early := q.Long(quicwire.ZeroRTT, strings.Repeat("e", full))
				datagrams = append(datagrams, q.Initial(strings.Join(group, ""), 0)+early, early)
			}
		}
		datagrams = rapid.Permutation(append(datagrams, datagrams[0])).Draw(t, "datagrams")

		var r quicwire.HelloReader
		if progress, n := read(&r, datagrams...); progress != tlswire.Whole || string(r.Message()) != message || r.Version() != q.Version {
			t.Fatalf("got %v after %d datagrams", progress, n)
		}
	})
}

func TestPacketNumbersAreWidened(t *testing.T) {
	q := client()
	q.Number, q.NumberSize = 255, 1
	if progress, _ := read(new(quicwire.HelloReader), q.Hello(message, 500)...); progress != tlswire.Whole {
		t.Errorf("got %v", progress)
	}
}

func TestStrayDatagramsDoNotEndAHello(t *testing.T) {
	ours := client().Hello(message, 1000)
	other := (&firstbytes.QUIC{Destination: "87654321"}).Hello(strings.ReplaceAll(message, "a.test", "b.test"), 1000)
	var r quicwire.HelloReader
	if progress, _ := read(&r, ours[1], "", "rubbish", other[0], ours[0][:full-1]+string(^ours[0][full-1]), ours[0]); progress != tlswire.Whole || string(r.Message()) != message {
		t.Errorf("got %v", progress)
	}
}

func TestBadHelloIsRefusedAtTheDatagramThatShowsIt(t *testing.T) {
	initial := func(frames string) string { return client().Initial(frames, full) }
	start := initial(firstbytes.Crypto(0, message[:100]))
	for name, datagrams := range map[string][]string{
		"empty":            {""},
		"short header":     {firstbytes.Short("12345678", message)},
		"other version":    {start[:4] + "\x02" + start[5:]},
		"long ID":          {(&firstbytes.QUIC{Destination: strings.Repeat("i", 21)}).Initial("\x01", full)},
		"not padded":       {client().Initial(firstbytes.Crypto(0, message[:100]), full-1)},
		"cut":              {client().Initial("\x01", full+1)[:full]},
		"too short a body": {client().Long(quicwire.Initial, "")[:15] + "\x00\x01x" + message},
		"wrong keys":       {(&firstbytes.QUIC{Destination: "12345678", KeysFrom: "other"}).Initial("\x01", full)},
		"handshake packet": {client().Long(quicwire.Handshake, message)},
		"stream frame":     {initial("\x08\x00")},
		"closed":           {start, initial("\x1c\x00\x00\x00")},
		"endless ack":      {initial("\x02\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff")},
		"other message":    {initial(firstbytes.Crypto(0, "\x02"))},
		"huge length":      {initial(firstbytes.Crypto(0, "\x01\x00\x40\x00"))},
		"huge offset":      {initial(firstbytes.Crypto(1<<30, "x"))},
		"contradiction":    {start, initial(firstbytes.Crypto(99, string([]byte{^message[99]})))},
		"never whole":      slices.Repeat([]string{start}, quicwire.MaxPackets),
	} {
		if progress, n := read(new(quicwire.HelloReader), datagrams...); progress != tlswire.NotHello || n != len(datagrams) {
			t.Errorf("%s: got %v after %d of %d datagrams", name, progress, n, len(datagrams))
		}
	}
}

func FuzzDatagramsAreNeverChanged(f *testing.F) {
	datagrams := client().Hello(message, 1000)
	f.Add([]byte(datagrams[0]), []byte(datagrams[1]))
	f.Add([]byte(client().Long(quicwire.ZeroRTT, "x")), []byte(client().Long(quicwire.Retry, "x")))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		before := string(first) + string(second)
		var r quicwire.HelloReader
		progress := r.Add(first)
		if progress == tlswire.Whole && !quicwire.CanOpen(first) {
			if h, _ := quicwire.ParseHeader(first); h.Type != quicwire.ZeroRTT {
				t.Fatal("a hello came from a packet that cannot be opened")
			}
		}
		if progress == tlswire.Partial {
			r.Add(second)
		}
		if string(first)+string(second) != before {
			t.Fatal("a datagram was changed")
		}
	})
}

// The fuzzer cannot forge a packet's tag, so this seals what it makes.
func FuzzFramesGiveOnlyAHelloOfItsStatedSize(f *testing.F) {
	f.Add(firstbytes.Crypto(0, message[:900]), "\x01\x02\x05\x00\x01\x00\x01\x01"+firstbytes.Crypto(800, message[800:]))
	f.Add(firstbytes.Crypto(2, "\x00\x01x"), firstbytes.Crypto(0, "\x01\x00"))
	f.Fuzz(func(t *testing.T, first, second string) {
		q := client()
		var r quicwire.HelloReader
		if progress, _ := read(&r, q.Initial(first, full), q.Initial(second, full)); progress == tlswire.Whole {
			if size, ok := tlswire.HelloSize(r.Message()); !ok || size != len(r.Message()) || size > len(first)+len(second)+2*full {
				t.Fatalf("got %d bytes that say they are %d", len(r.Message()), size)
			}
			tlswire.ParseHello(r.Message())
		}
	})
}

func BenchmarkReadingAHelloOfTwoPackets(b *testing.B) {
	datagrams := client().Hello(message, 1000)
	first, second := []byte(datagrams[0]), []byte(datagrams[1])
	b.ReportAllocs()
	for b.Loop() {
		var r quicwire.HelloReader
		if r.Add(first); r.Add(second) != tlswire.Whole {
			b.Fatal("no hello")
		}
	}
}
