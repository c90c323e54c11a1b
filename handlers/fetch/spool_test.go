//go:build linux

package fetch

import (
	"path/filepath"
	"testing"
	"time"
)

func TestFullDiskTakesSpaceFromTheLongestStalledClientOnly(t *testing.T) {
	d := &spoolDisk{budget: 3, stallTime: time.Minute, files: map[*spoolFile]struct{}{}}
	evicted := ""
	add := func(name string, idle time.Duration) error {
		f := &spoolFile{evict: func() { evicted += name }}
		t.Cleanup(func() { d.remove(f) })
		f.lastRead.Store(new(time.Now().Add(-idle)))
		return d.append(f, []byte("x"))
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

func TestSpoolWorksWithoutATemporaryDirectory(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	file, err := createTemp()
	if err != nil {
		t.Fatal(err)
	}
	file.Close()
}
