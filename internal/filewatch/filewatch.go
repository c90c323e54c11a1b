// Package filewatch follows a file of lines that other programs change, and passes on only whole versions of it.
package filewatch

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"os"
	"time"
)

const (
	// interval is how often the file is looked at, and so how long it must rest to count as whole.
	// Looking works on any file system, and also follows a rename or a link that is replaced.
	interval = 250 * time.Millisecond

	// maxPause is how long a program that keeps the file open may rest before it counts as finished.
	maxPause = time.Minute
)

var errBeingWritten = errors.New("the file is still being written")

// A Watcher follows one file, on a goroutine of its own.
type Watcher struct {
	path    string
	load    func(content []byte) error
	report  func(error)
	writers writers
	stop    chan struct{}

	seen     os.FileInfo // at the last look
	changed  time.Time   // when that was new
	pending  bool        // that version has been neither loaded nor refused
	reported string      // the problem that lasts

	// These are of the last content that was loaded.
	size int
	hash uint64
	seed maphash.Seed
}

// Start gives load the file's content now, and then again after each change. If that fails
// now, Start returns the error. A later problem is given to report, once for as long as it lasts.
func Start(path string, load func(content []byte) error, report func(error)) (*Watcher, error) {
	w := newWatcher(path, load, report)
	if err := w.readFirst(); err != nil {
		w.writers.close()
		return nil, err
	}
	go w.run()
	return w, nil
}

// Follow is Start for a file that has loaded before. It reports a problem that the file has now, and goes on.
func Follow(path string, load func(content []byte) error, report func(error)) *Watcher {
	w := newWatcher(path, load, report)
	w.note(w.readFirst())
	go w.run()
	return w
}

// Read returns a file's content, if it is one that can be followed.
func Read(path string) ([]byte, error) {
	if _, err := statFile(path); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func newWatcher(path string, load func(content []byte) error, report func(error)) *Watcher {
	w := &Watcher{path: path, load: load, report: report, stop: make(chan struct{}), seed: maphash.MakeSeed()}
	w.writers.open(path)
	return w
}

func (w *Watcher) readFirst() (err error) {
	w.seen, err = statFile(w.path)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(w.path)
	if err != nil {
		return err
	}
	return w.take(content)
}

// Stop does not wait, so a load that has begun still ends.
func (w *Watcher) Stop() { close(w.stop) }

func (w *Watcher) run() {
	defer w.writers.close()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-w.stop:
			return
		case <-ticker.C:
		}
		w.note(w.look())
	}
}

func (w *Watcher) note(err error) {
	if err != nil && err.Error() != w.reported {
		w.reported = err.Error()
		w.report(err)
	}
}

func statFile(path string) (os.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() { // reading a pipe could take for ever
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, err
}

func sameVersion(a, b os.FileInfo) bool {
	return a != nil && b != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func (w *Watcher) look() error {
	touched, writing := w.writers.poll()
	info, err := statFile(w.path)
	fresh := touched || !sameVersion(info, w.seen)
	w.seen = info
	if err != nil {
		return err
	}
	wasPending := w.pending
	if fresh {
		w.changed, w.pending = time.Now(), true
	}
	if !w.pending {
		return nil
	}
	err = w.read(!fresh && (!writing || time.Since(w.changed) > maxPause))
	if errors.Is(err, errBeingWritten) && !wasPending {
		return nil // every change is seen once before it has rested
	}
	return err
}

// read loads the file if it has rested. It also does if lines were only added, which can do no harm, and may never stop.
func (w *Watcher) read(rested bool) error {
	content, err := os.ReadFile(w.path)
	if err != nil {
		return err
	}
	after, _ := os.Stat(w.path)
	if (!rested || !sameVersion(after, w.seen)) && !w.onlyAdds(content) {
		return errBeingWritten
	}
	return w.take(content)
}

func (w *Watcher) take(content []byte) error {
	w.pending = false
	if err := w.load(content); err != nil {
		return err
	}
	w.size, w.hash, w.reported = len(content), maphash.Bytes(w.seed, content), ""
	return nil
}

func (w *Watcher) onlyAdds(content []byte) bool {
	return len(content) > w.size && bytes.HasSuffix(content, []byte("\n")) && maphash.Bytes(w.seed, content[:w.size]) == w.hash
}
