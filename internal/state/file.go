package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// saveRetry is how soon a file that could not be read or written is tried again.
const saveRetry = 30 * time.Second

// A file is where the settings are saved.
type file struct {
	status atomic.Pointer[fileStatus]

	mu     sync.Mutex // held while it is read or written, and taken before the State's
	path   string
	former string // has the settings until they are written to path
	known  bool   // it was absent or has been read, so writing it loses nothing
	saved  int    // the version that it holds
	retry  *time.Timer
}

type fileStatus struct{ path, problem string }

// useFile moves the settings to a file, and adds those that it has.
func (s *State) useFile(path string) {
	f := &s.file
	f.mu.Lock()
	defer f.mu.Unlock()
	if path == f.path {
		return
	}
	if f.known && s.exchange.Phase() == handover.InCharge {
		f.former = cmp.Or(f.former, f.path)
	}
	s.mu.Lock()
	hasUnsaved := s.version > 0
	s.mu.Unlock()

	f.path, f.known, f.saved = path, false, 0
	if path == "" {
		f.removeFormer()
		f.status.Store(nil)
		return
	}
	s.noteFile(s.readFile())
	if f.known && !hasUnsaved {
		s.mu.Lock()
		f.saved = s.version
		s.mu.Unlock()
	}
}

// removeFormer keeps old settings from coming back with their file's name.
func (f *file) removeFormer() {
	if f.former != "" && f.former != f.path {
		_ = os.Remove(f.former)
	}
	f.former = ""
}

// readFile needs the file's lock.
func (s *State) readFile() error {
	f := &s.file
	encoded, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		f.known = true
		return nil
	}
	if err != nil {
		return err
	}
	saved, err := decode(encoded)
	if err != nil {
		return fmt.Errorf("%s is left as it is, because %w; mend or delete it", f.path, err)
	}
	f.known = true
	news := s.restore(saved)
	s.enforce(news)
	news = news.inForce(time.Now())
	s.log().Info("restored the saved settings", zap.String("file", f.path),
		zap.Int("bans", len(news.bans)), zap.Int("drains_and_weights", len(news.settings)))
	return nil
}

// restore merges what an earlier process had, and returns what is new.
func (s *State) restore(saved contents) changes {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clusterName == "" && s.version == 0 {
		s.clusterName = saved.cluster
	}
	if s.clusterName == saved.cluster {
		s.unsent = s.unsent.with(saved.unshared)
	} else if s.clusterName != "" {
		s.unsent = s.unsent.with(saved.inForce(time.Now()))
	}
	return s.merge(saved.changes)
}

// snapshot returns the document that a later process needs, or nil if it needs none, and its version.
func (s *State) snapshot() (encoded []byte, version int) {
	s.mu.Lock()
	all := contents{changes{settings: maps.Clone(s.records)}, s.clusterName, s.sending.with(s.unsent)}
	bans, version := s.bans.Load().each(), s.version
	s.mu.Unlock()

	if all.cluster == "" { // so no older record can come, against which an ended one would be needed
		all.changes, bans = all.inForce(time.Now()), recordsInForce(bans, time.Now())
	}
	isEmpty := all.count()+all.unshared.count() == 0
	for range bans {
		isEmpty = false
		break
	}
	if isEmpty {
		return nil, version
	}
	return all.encodeWith(bans), version
}

// save brings the file up to date. Commands that come together share one write.
// In an upgrade, the old process writes it until it retires, and the new one only after that.
func (s *State) save() error {
	f := &s.file
	f.mu.Lock()
	defer f.mu.Unlock()
	s.mu.Lock()
	upToDate := f.known && f.saved == s.version
	s.mu.Unlock()
	phase := s.exchange.Phase()
	if upToDate || f.path == "" || phase == handover.Retired {
		return nil
	}

	var err error
	if phase != handover.TakingOver {
		err = s.writeFile()
		s.noteFile(err)
	}
	if f.retry != nil {
		f.retry.Stop()
	}
	if err != nil || phase == handover.TakingOver {
		f.retry = time.AfterFunc(saveRetry, func() { _ = s.save() })
	}
	if err != nil {
		return fmt.Errorf("the change is in force, but a restart would lose it: %w", err)
	}
	return nil
}

// writeFile needs the file's lock.
func (s *State) writeFile() (err error) {
	f := &s.file
	if !f.known { // it may have been mended or deleted since
		if err := s.readFile(); err != nil {
			return err
		}
	}
	encoded, version := s.snapshot()
	defer freeIfLong(len(s.bans.Load().older))
	if encoded == nil {
		err = os.RemoveAll(f.path)
	} else {
		// That replaces the file in one step, after a sync.
		directory := certmagic.FileStorage{Path: filepath.Dir(f.path)}
		err = directory.Store(context.Background(), filepath.Base(f.path), encoded)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", f.path, err)
	}
	f.saved = version
	f.removeFormer()
	return nil
}

// noteFile reports how a read or a write went, and logs when the file begins or ceases to fail.
func (s *State) noteFile(err error) {
	status := &fileStatus{path: s.file.path}
	if err != nil {
		status.problem = err.Error()
	}
	before := s.file.status.Swap(status)
	wasFailing := before != nil && before.path == status.path && before.problem != ""
	switch {
	case err != nil && !wasFailing:
		s.log().Error("bans, drains and weights are not saved", zap.Error(err))
	case err == nil && wasFailing:
		s.log().Info("bans, drains and weights are saved again", zap.String("file", status.path))
	}
}
