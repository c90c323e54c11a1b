package buffer

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"
)

func TestBuffersThatShareStorageEachBehaveAsAQueue(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if option := flag.Lookup(name); option.Value.String() == option.DefValue {
			option.Value.Set(value)
		}
	}
	source := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	rapid.Check(t, func(t *rapid.T) {
		var buffers [2]Buffer
		var models [2][]byte
		which := rapid.IntRange(0, 1)
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				i, start := which.Draw(t, "buffer"), rapid.IntRange(0, 1<<20).Draw(t, "start")
				size := 1<<rapid.IntRange(0, 20).Draw(t, "scale") + rapid.IntRange(-1, 1).Draw(t, "offset")
				buffers[i].Append(source[start : start+size])
				models[i] = append(models[i], source[start:start+size]...)
			},
			"discard": func(t *rapid.T) {
				i := which.Draw(t, "buffer")
				n := rapid.IntRange(0, len(models[i])).Draw(t, "size")
				if rapid.Bool().Draw(t, "all but that") {
					n = len(models[i]) - n
				}
				buffers[i].Discard(n)
				models[i] = models[i][n:]
			},
			"": func(t *rapid.T) {
				for i, b := range buffers {
					if b.Len() != len(models[i]) || !bytes.Equal(b.Bytes(), models[i]) {
						t.Fatalf("buffer %d has %d bytes, want %d, or other ones", i, b.Len(), len(models[i]))
					}
					if b.Cap() > max(keptSize, 16*b.Len()+15) || b.Len() == 0 && b.Cap() > 0 {
						t.Fatalf("%d bytes hold storage for %d", b.Len(), b.Cap())
					}
				}
			},
		})
	})
}
