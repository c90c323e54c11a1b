// Package state holds what an operator has set at run time: bans, drains and weights.
//
// Reading takes no lock, so loops may read. A command may wait for a disk or a storage, so loops must not give one.
package state

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/root"
)

// A State is the settings of one process.
type State struct {
	settings atomic.Pointer[settingTable]
	log      func() *zap.Logger

	mu       sync.Mutex // for changes, and for the fields below
	watchers []func(address string)
	usage    func(Target) Usage
	records  settingTable         // those that have ended too
	absent   map[Target]time.Time // since when it has been in no pool
	timer    *time.Timer
}

// Of returns the State of a process.
func Of(r *root.Root) *State { return root.Get(r, newState) }

func newState(*root.Root) *State {
	s := &State{log: func() *zap.Logger { return caddy.Log().Named("ioloop") }}
	s.settings.Store(&settingTable{})
	return s
}

// Watch has changed called with the address of each drain or weight that begins, changes or ends, whatever the
// cause. Calls come one at a time, off the loops, and before the command returns. They may read s but not change it.
func (s *State) Watch(changed func(address string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(s.watchers, changed)
}

// Usage is what the pools know of a [Target].
type Usage struct {
	Listed      bool `json:"listed"` // a pool has it now
	Connections int  `json:"connections"`
}

// AskPools sets the function that tells a target's Usage. It is called off the loops, with no lock held.
func (s *State) AskPools(usage func(Target) Usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usage = usage
}

func (s *State) usageOf(target Target) Usage {
	s.mu.Lock()
	usage := s.usage
	s.mu.Unlock()
	if usage == nil {
		return Usage{}
	}
	return usage(target)
}

// command makes the changes that decide returns. Decide runs under the lock.
func (s *State) command(decide func(now time.Time) (settingTable, error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, err := decide(time.Now())
	s.mergeSettings(changes)
	return err
}
