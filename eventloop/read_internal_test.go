package eventloop

import (
	"bytes"
	"testing"
)

// A delimiter planted in what has been searched is found only by a search that starts over.
func TestReadUntilSearchesEachByteOnce(t *testing.T) {
	r := &wanted{kind: readUntil, limit: 1000, delimiter: "\r\n"}
	var in []byte
	for len(in) < 100 {
		in = append(bytes.Repeat([]byte(r.delimiter), len(in)/2), "xx"...)
		if len(in) > 2 {
			in[len(in)-3] = 'x' // the last byte searched may begin a delimiter, so it is looked at again
		}
		if n := r.measure(in); n != 0 {
			t.Fatalf("with %d bytes, the search went back to byte %d", len(in), n)
		}
	}
	if in = append(in, r.delimiter...); r.measure(in) != len(in) {
		t.Error("the delimiter at the end was missed")
	}
}
