package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

const (
	pollInterval = time.Second
	// A storage is failing once it has kept a round waiting for answerLimit. The round is given up after roundLimit.
	answerLimit = 5 * time.Second
	roundLimit  = time.Minute
	// parallelCalls is how many keys are read or deleted at once.
	parallelCalls = 32
)

// A cluster is this instance's part in sharing settings. It uses these keys under ioloop/clusters/<name>:
//
//	changes/*.json    each written once, by one instance; the settings are the merger of them all
//	changed           a new random word after each such write, and the only key that is polled
//	instances/*.json  what each instance says of itself
//
// No key is read, changed and written back, so there is no lock that an instance could die holding.
// A nil cluster is an instance that shares nothing.
type cluster struct {
	name   string
	state  *State
	config atomic.Pointer[Config]
	cancel context.CancelFunc

	changes changeLog
	roster  roster

	requests         chan chan struct{} // for a round of changes; each is closed after it
	sharing, calling job
	lastCall         chan struct{} // closed when keepCalling has ended
}

// A job is work on the storage that is done in rounds, on a goroutine of its own.
type job struct {
	mu           sync.Mutex
	began        time.Time // of the round that is under way, or zero
	err          error     // of the last round
	failingSince time.Time
}

// join waits a while for the cluster's settings, which a new instance must have before its first client.
func (s *State) join(config *Config) {
	if config.Cluster == "" {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &cluster{name: config.Cluster, state: s, cancel: cancel, requests: make(chan chan struct{}, 64)}
	c.config.Store(config)
	c.roster.self = s.id + ".json"
	c.lastCall = make(chan struct{})
	s.cluster.Store(c)

	joined := make(chan struct{})
	go func() {
		// The record comes first, so that a drain which this instance does not find will wait for it.
		c.runRound(ctx, &c.calling, c.writeOwnRecord)
		go c.keepCalling(ctx)
		c.keepSharing(ctx, joined)
	}()
	waitFor(joined, waitToJoin)
}

func waitFor(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
	}
}

func (c *cluster) keepSharing(ctx context.Context, joined chan struct{}) {
	waiting := []chan struct{}{joined}
	for {
		for len(c.requests) > 0 {
			waiting = append(waiting, <-c.requests)
		}
		c.runRound(ctx, &c.sharing, c.shareChanges)
		for _, request := range waiting {
			close(request)
		}
		waiting = nil
		if c.changes.unsaved {
			c.changes.unsaved = false
			go func() { _ = c.state.save() }() // it logs its error, and a slow disk must not hold up the next round
		}
		select {
		case request := <-c.requests:
			waiting = append(waiting, request)
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return
		}
	}
}

// catchUp waits for a whole round of changes, but not past limit, and not at all for a storage that fails.
func (c *cluster) catchUp(limit time.Duration) {
	if c == nil {
		return
	}
	request := make(chan struct{})
	select {
	case c.requests <- request:
	default:
		return
	}
	if _, err := c.sharing.trouble(); err == nil {
		waitFor(request, limit)
	}
}

func (c *cluster) runRound(ctx context.Context, j *job, round func(context.Context) error) {
	began := time.Now()
	j.mu.Lock()
	j.began = began
	j.mu.Unlock()

	limited, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	err := round(limited)

	j.mu.Lock()
	wasFailing := j.err != nil
	j.began, j.err = time.Time{}, err
	if err != nil && !wasFailing {
		j.failingSince = began
	}
	j.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case err != nil && !wasFailing:
		c.state.log().Error("the cluster's storage fails, so this instance goes by its own settings", zap.String("cluster", c.name), zap.Error(err))
	case err == nil && wasFailing:
		c.state.log().Info("the cluster's storage works again", zap.String("cluster", c.name))
	}
}

var errNoAnswer = errors.New("it does not answer")

func (j *job) trouble() (since time.Time, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.err != nil:
		return j.failingSince, j.err
	case !j.began.IsZero() && time.Since(j.began) > answerLimit:
		return j.began, errNoAnswer
	}
	return time.Time{}, nil
}

// trouble says why the storage fails, and since when.
func (c *cluster) trouble() (since time.Time, err error) {
	for _, j := range []*job{&c.sharing, &c.calling} {
		if since, err := j.trouble(); err != nil {
			return since, fmt.Errorf("the storage of cluster %s fails: %w", c.name, err)
		}
	}
	return time.Time{}, nil
}

// stop ends the rounds, and leaves the instance's record for the next process to write.
func (c *cluster) stop() {
	if c != nil {
		c.cancel()
	}
}

// leave has the other instances forget this one. A storage can ignore its context, so the wait has a limit of its own.
func (c *cluster) leave() {
	if c == nil {
		return
	}
	c.stop()
	left := make(chan struct{})
	go func() {
		defer close(left)
		<-c.lastCall // or a write that is under way would bring the record back
		ctx, cancel := context.WithTimeout(context.Background(), roundLimit)
		defer cancel()
		_ = c.storage().Delete(ctx, c.key(instancesFolder, c.roster.self)) // if this fails, they forget it in time
	}()
	waitFor(left, waitToShare)
}

func (c *cluster) storage() certmagic.Storage { return c.config.Load().Storage }

func (c *cluster) key(parts ...string) string {
	return path.Join("ioloop", "clusters", c.name, path.Join(parts...))
}

// list returns the names of the documents in a folder.
func (c *cluster) list(ctx context.Context, folder string) (names []string, err error) {
	var keys []string
	// The file storage gives the same error for no folder as for a file that was renamed during the listing.
	for range 5 {
		keys, err = c.storage().List(ctx, c.key(folder), false)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
		if !c.storage().Exists(ctx, c.key(folder)) {
			return nil, nil
		}
	}
	for _, key := range keys {
		if strings.HasSuffix(key, ".json") { // and so not one that is half written
			names = append(names, path.Base(key))
		}
	}
	return names, err
}

// load returns the documents by their names. One that has been deleted is left out.
func (c *cluster) load(ctx context.Context, folder string, names []string) (map[string][]byte, error) {
	var mutex sync.Mutex
	loaded := map[string][]byte{}
	err := eachAtOnce(names, func(name string) error {
		encoded, err := c.storage().Load(ctx, c.key(folder, name))
		if err == nil {
			mutex.Lock()
			defer mutex.Unlock()
			loaded[name] = encoded
		}
		return err
	})
	return loaded, err
}

func (c *cluster) remove(ctx context.Context, folder string, names []string) error {
	return eachAtOnce(names, func(name string) error { return c.storage().Delete(ctx, c.key(folder, name)) })
}

// eachAtOnce takes a key that does not exist for no error.
func eachAtOnce(names []string, call func(name string) error) error {
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for _, name := range names {
		calls.Go(func() error {
			if err := call(name); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	return calls.Wait()
}
