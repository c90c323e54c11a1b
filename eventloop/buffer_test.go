package eventloop

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"
)

func TestBuffersThatShareStorageEachBehaveAsAQueue(t *testing.T) {
	SeedChecks(t, "100")
	source := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	rapid.Check(t, func(t *rapid.T) {
		var buffers [2]buffer
		var models [2][]byte
		which := rapid.IntRange(0, 1)
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				i, start := which.Draw(t, "buffer"), rapid.IntRange(0, 1<<20).Draw(t, "start")
				size := 1<<rapid.IntRange(0, 20).Draw(t, "scale") + rapid.IntRange(-1, 1).Draw(t, "offset")
				buffers[i].append(source[start : start+size])
				models[i] = append(models[i], source[start:start+size]...)
			},
			"discard": func(t *rapid.T) {
				i := which.Draw(t, "buffer")
				n := rapid.IntRange(0, len(models[i])).Draw(t, "size")
				if rapid.Bool().Draw(t, "all but that") {
					n = len(models[i]) - n
				}
				buffers[i].discard(n)
				models[i] = models[i][n:]
			},
			"": func(t *rapid.T) {
				for i, b := range buffers {
					if b.len() != len(models[i]) || !bytes.Equal(b.bytes(), models[i]) {
						t.Fatalf("buffer %d has %d bytes, want %d, or other ones", i, b.len(), len(models[i]))
					}
					if b.capacity() > max(keptSize, 16*b.len()+15) || b.len() == 0 && b.capacity() > 0 {
						t.Fatalf("%d bytes hold storage for %d", b.len(), b.capacity())
					}
				}
			},
		})
	})
}
