// Package state holds what an operator has set at run time: bans, drains and weights. It saves them
// in a file, shares them with a cluster's other instances, and carries them through an upgrade.
//
// Reading takes no lock, so loops may read. A command may wait for a disk or a storage, so loops must not give one.
package state

import (
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/root"
)

// A State is the settings of one process.
type State struct {
	settings atomic.Pointer[settingTable] // those in force
	bans     atomic.Pointer[banTable]
	config   atomic.Pointer[Config]
	cluster  atomic.Pointer[cluster]

	configuring sync.Mutex // held while a config is taken or given up
	id          string     // of its record in a cluster

	exchange  *handover.Exchange
	toOld     handover.Message[carriedContents, int]
	file      file
	freeTimer atomic.Pointer[time.Timer]

	mu      sync.Mutex   // for changes, and for the fields below
	records settingTable // those that have ended too
	version int          // counts the changes to what the file should hold

	// What the cluster's storage may lack: sending is on its way there, and unsent has yet to go.
	clusterName     string
	sending, unsent changes

	watchers    []func(address string)
	usage       func(Target) Usage
	closeBanned []func() int

	absent                  map[Target]time.Time // since when it has been in no pool
	reviewTimer, pruneTimer *time.Timer
}

// Of returns the State of a process.
func Of(r *root.Root) *State { return root.Get(r, newState) }

func newState(r *root.Root) *State {
	s := &State{
		id: rand.Text(), exchange: handover.Of(r), records: settingTable{}, absent: map[Target]time.Time{},
		usage: func(Target) Usage { return Usage{} },
	}
	s.settings.Store(&settingTable{})
	s.bans.Store(new(banTable))
	s.joinUpgrades()
	return s
}

func (s *State) log() *zap.Logger {
	if s.exchange.Phase() == handover.Retired {
		return zap.NewNop() // the process in charge logs the same
	}
	if config := s.config.Load(); config != nil {
		return config.Logger
	}
	return caddy.Log().Named("ioloop")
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
	return usage(target)
}

// OnBan adds a function that closes the connections of banned clients, and counts them.
// It is called after each new ban, off the loops and with no lock held.
func (s *State) OnBan(closeBanned func() int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeBanned = append(s.closeBanned, closeBanned)
}

// These are how long a command waits for the cluster's storage, before and after it takes effect.
const (
	waitToLearn = time.Second
	waitToShare = 2 * time.Second
)

var errReplaced = errors.New("this process is being replaced, so nothing has changed; try again after the upgrade")

// command makes the changes that decide returns, and counts the connections that they close.
// It first learns the other instances' changes, so that it can undo one that was made a moment ago.
func (s *State) command(decide func(now time.Time) (changes, error)) (closed int, err error) {
	s.cluster.Load().catchUp(waitToLearn)
	made, err := s.decide(decide)
	if err != nil || made.count() == 0 {
		return 0, err
	}
	closed = s.enforce(made)
	s.cluster.Load().catchUp(waitToShare)
	return closed, s.save()
}

func (s *State) decide(decide func(now time.Time) (changes, error)) (changes, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if phase := s.exchange.Phase(); phase == handover.HandingOver || phase == handover.Retired {
		return changes{}, errReplaced
	}
	made, err := decide(time.Now())
	if err != nil {
		return changes{}, err
	}
	if s.clusterName != "" {
		s.unsent = s.unsent.with(made)
	}
	return s.merge(made), nil
}

// merge takes those of some changes that are later than what s has, and returns them. It needs the lock.
func (s *State) merge(some changes) (news changes) {
	news = changes{s.records.merge(some.settings), s.bans.Load().news(some.bans)}
	if len(news.settings) > 0 {
		s.publishSettings()
	}
	if len(news.bans) > 0 {
		s.publishBans(s.bans.Load().with(news.bans))
	}
	if news.count() > 0 {
		s.version++
	}
	return news
}

// enforce passes merged changes on to old processes, and closes the connections of new bans here and there.
func (s *State) enforce(news changes) (closed int) {
	s.mu.Lock()
	closers := s.closeBanned
	s.mu.Unlock()
	if len(news.inForce(time.Now()).bans) > 0 {
		for _, closeBanned := range closers {
			closed += closeBanned()
		}
	}
	return closed + s.tellOldProcesses(news)
}

// all returns every record. It needs the lock.
func (s *State) all() changes {
	return changes{}.with(changes{s.records, s.bans.Load().all()})
}
