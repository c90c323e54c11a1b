package tlswire

import (
	"slices"
	"testing"
)

func handshakeRecords(size int, message []byte) (records []byte) {
	for piece := range slices.Chunk(message, size) {
		records = append(append(records, HandshakeRecord, 3, 1, byte(len(piece)>>8), byte(len(piece))), piece...)
	}
	return records
}

var hello = append([]byte{clientHelloType, 0, 1, 0}, make([]byte, 256)...)

func TestRecordSize(t *testing.T) {
	for in, want := range map[string]int{
		"\x17\x03\x03\x00":          0,
		"\x17\x03\x03\x00\x02a":     0,
		"\x17\x03\x03\x00\x02ab":    7,
		"\x17\x03\x03\x00\x02abcde": 7,
		"\x17\x03\x03\x48\x00":      0,
		"\x17\x03\x03\x48\x01":      HeaderSize,
		"GET / HTTP/1.1":            HeaderSize,
	} {
		if got := RecordSize([]byte(in)); got != want {
			t.Errorf("RecordSize(%q) = %d, want %d", in, got, want)
		}
	}
}

func TestAHelloIsWholeAtItsLastByteInRecordsOfAnySize(t *testing.T) {
	for size := 1; size <= len(hello); size++ {
		var scanner HelloScanner
		in := handshakeRecords(size, hello)
		for n := range in {
			if got := scanner.Scan(in[:n]); got != Partial {
				t.Fatalf("records of %d: %v after %d of %d bytes", size, got, n, len(in))
			}
		}
		if got := scanner.Scan(append(in, "what follows"...)); got != Whole || scanner.Size() != len(in) {
			t.Fatalf("records of %d: %v with size %d, want %d", size, got, scanner.Size(), len(in))
		}
	}
}

func TestWhatIsNoHelloIsRefusedAtItsFirstWrongByte(t *testing.T) {
	for _, in := range []string{"G", "\x16\x02", "\x16\x03\x01\x00\x00", "\x16\x03\x01\xff\xff", "\x16\x03\x01\x00\x09\x02", "\x16\x03\x01\x00\x01\x01\x17"} {
		var scanner HelloScanner
		if before, at := scanner.Scan([]byte(in[:len(in)-1])), scanner.Scan([]byte(in)); before != Partial || at != NotHello {
			t.Errorf("%q: %v before its last byte, and %v at it", in, before, at)
		}
	}
}

func FuzzTheVerdictDoesNotDependOnSegments(f *testing.F) {
	f.Add(handshakeRecords(1, hello), uint8(2))
	f.Add(handshakeRecords(1000, hello), uint8(0))
	f.Add([]byte("\x16\x03\x01\x00\x02\x01\x00\x15\x03\x01\x00\x02\x02\x28"), uint8(4))
	f.Fuzz(func(t *testing.T, in []byte, step uint8) {
		if size := RecordSize(in); size > min(len(in), maxRecord) {
			t.Fatalf("a record of %d bytes in %d", size, len(in))
		}
		var atOnce, inPieces HelloScanner
		want, got := atOnce.Scan(in), Partial
		for n := 0; got == Partial && n < len(in); {
			n = min(n+1+int(step), len(in))
			got = inPieces.Scan(in[:n])
		}
		if got != want || got == Whole && inPieces.Size() != atOnce.Size() || atOnce.Size() > len(in) {
			t.Fatalf("in pieces %v of %d bytes, at once %v of %d", got, inPieces.Size(), want, atOnce.Size())
		}
	})
}
