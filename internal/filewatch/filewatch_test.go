//go:build linux

package filewatch

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A rig looks at its file when told to, so that no test depends on the time.
type rig struct {
	*testing.T
	*Watcher
	loaded []string
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t}
	path := filepath.Join(t.TempDir(), "list")
	load := func(content []byte) error {
		if strings.Contains(string(content), "bad") {
			return errors.New("bad content")
		}
		r.loaded = append(r.loaded, string(content))
		return nil
	}
	r.write(path, "a\n")
	r.Watcher = newWatcher(path, load, nil)
	t.Cleanup(r.writers.close)
	r.must(r.readFirst())
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) write(path, content string) { r.must(os.WriteFile(path, []byte(content), 0o600)) }

// expect looks three times.
func (r *rig) expect(problem string, loaded ...string) {
	r.Helper()
	r.loaded = nil
	err := errors.Join(r.look(), r.look(), r.look())
	if !slices.Equal(r.loaded, loaded) || (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), problem) {
		r.Fatalf("loaded %q with error %v; want %q and %q", r.loaded, err, loaded, problem)
	}
}

func TestEachWayOfChangingAFileIsFollowed(t *testing.T) {
	r := newRig(t)
	r.expect("")
	r.write(r.path, "b\n")
	r.expect("", "b\n")
	r.write(r.path, "")
	r.expect("", "")
	r.write(r.path+".new", "c")
	r.must(os.Rename(r.path+".new", r.path))
	r.expect("", "c")

	elsewhere := filepath.Join(t.TempDir(), "other")
	r.write(elsewhere, "d\n")
	r.must(os.Symlink(elsewhere, r.path+".new"))
	r.must(os.Rename(r.path+".new", r.path))
	r.expect("", "d\n")
	r.write(elsewhere, "e\n")
	r.expect("", "e\n")
}

func TestMissingOrBadFileIsReportedUntilItIsMended(t *testing.T) {
	r := newRig(t)
	r.must(os.Remove(r.path))
	r.expect("no such file")
	r.write(r.path, "bad\n")
	r.expect("bad content")
	r.write(r.path, "b\n")
	r.expect("", "b\n")
}

func TestFileIsNotLoadedWhileItsWriterPauses(t *testing.T) {
	r := newRig(t)
	file, err := os.Create(r.path)
	r.must(err)
	r.expect("still being written")
	file.WriteString("b\n")
	r.expect("still being written")
	file.WriteString("c\n")
	file.Close()
	r.loaded = nil
	r.look()
	if r.must(r.look()); !slices.Equal(r.loaded, []string{"b\nc\n"}) {
		t.Fatalf("loaded %q", r.loaded)
	}
}

func TestAddedLinesAreLoadedThoughTheFileNeverRests(t *testing.T) {
	r := newRig(t)
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_APPEND, 0)
	r.must(err)
	defer file.Close()
	for _, piece := range []string{"b\n", "c", "d\n"} {
		file.WriteString(piece)
		r.look()
	}
	if want := []string{"a\n", "a\nb\n", "a\nb\ncd\n"}; !slices.Equal(r.loaded, want) {
		t.Fatalf("loaded %q, want %q", r.loaded, want)
	}
}
