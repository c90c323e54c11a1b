//go:build linux

package fetch

import (
	"bytes"
	"path/filepath"
	"testing"
	"time"
)

func TestFullDiskTakesSpaceFromTheLongestStalledClientOnly(t *testing.T) {
	d := &spoolDisk{budget: 3 * blockSize, stallTime: time.Minute, bodies: map[*storedBody]struct{}{}}
	evicted := ""
	add := func(name string, idle time.Duration) error {
		b := &storedBody{evict: func() { evicted += name }}
		t.Cleanup(func() { d.remove(b) })
		err := d.append(b, make([]byte, blockSize))
		b.lastRead.Store(new(time.Now().Add(-idle)))
		return err
	}
	for _, step := range []struct {
		name    string
		idle    time.Duration
		fits    bool
		evicted string
	}{
		{"a", 0, true, ""},
		{"b", time.Hour, true, ""},
		{"c", 2 * time.Hour, true, ""},
		{"d", 0, true, "c"},
		{"e", 0, true, "cb"},
		{"f", 0, false, "cb"},
	} {
		if err := add(step.name, step.idle); (err == nil) != step.fits || evicted != step.evicted {
			t.Fatalf("adding %s gave %v, with %q evicted", step.name, err, evicted)
		}
	}
}

func TestBodiesThatShareTheFileKeepTheirOwnBytes(t *testing.T) {
	d := &spoolDisk{budget: 4 * blockSize, bodies: map[*storedBody]struct{}{}}
	removed, kept, next := new(storedBody), new(storedBody), new(storedBody)
	add := func(b *storedBody, fill byte) {
		if err := d.append(b, bytes.Repeat([]byte{fill}, blockSize)); err != nil {
			t.Fatal(err)
		}
	}
	add(removed, 'x')
	add(kept, 'a')
	add(removed, 'y')
	add(kept, 'b')
	d.remove(removed)
	add(next, 'c')
	add(next, 'd')

	block := make([]byte, blockSize)
	if removed.read(0, block) == nil || d.append(removed, block) == nil {
		t.Error("a removed body can still use the file")
	}
	for b, fills := range map[*storedBody]string{kept: "ab", next: "cd"} {
		for i, fill := range []byte(fills) {
			if err := b.read(int64(i), block); err != nil || bytes.Count(block, []byte{fill}) != blockSize {
				t.Errorf("block %c begins with %q: %v", fill, block[:4], err)
			}
		}
		d.remove(b)
	}
	if d.file != nil {
		t.Error("the file is open with nothing in it")
	}
}

func TestSpoolWorksWithoutATemporaryDirectory(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	file, err := createTemp()
	if err != nil {
		t.Fatal(err)
	}
	file.Close()
}
