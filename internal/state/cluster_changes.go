package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
)

const (
	changesFolder = "changes"
	changedKey    = "changed"

	// listInterval is how often the changes are listed with no sign of a new one, whose writer may have died before giving it.
	listInterval = time.Minute
	// maxChanges is how many documents may gather before they are merged.
	maxChanges = 16
	// longChange is the number of records above which a document is written again only once in endedKept.
	longChange = 10_000
)

// A changeLog is what an instance knows of the changes in the storage. Only keepSharing's goroutine uses it.
type changeLog struct {
	word        string           // of changedKey, before the last listing
	listedAt    time.Time        // by the wall clock, which counts the time that a machine sleeps
	read        map[string]error // by name: nil if it has been merged, or else why it cannot be
	unannounced bool             // a document has been stored, and changedKey not yet
	unsaved     bool
}

// shareChanges is one round. A writer stores its document before the word, and a reader loads the word before it lists, so none is missed.
func (c *cluster) shareChanges(ctx context.Context) error {
	err := c.learn(ctx)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	if err := c.send(ctx); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(c.changes.read)) {
		if err := c.changes.read[name]; err != nil {
			return fmt.Errorf("%s is left as it is, because %w", c.key(changesFolder, name), err)
		}
	}
	return nil
}

func (c *cluster) learn(ctx context.Context) error {
	log, now := &c.changes, time.Now().Round(0)
	word, err := c.storage().Load(ctx, c.key(changedKey))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if string(word) == log.word && now.Sub(log.listedAt).Abs() < listInterval {
		return nil
	}

	// After a long absence the storage may have forgotten an undoing, so its settings take the place of ours.
	afresh := now.Sub(log.listedAt) > endedKept/2
	known := log.read
	if afresh {
		known = nil
	}
	found, read, err := c.readNewChanges(ctx, known)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	log.word, log.listedAt, log.read = string(word), now, read

	isWhole := afresh && len(read) > 0 && errors.Join(slices.Collect(maps.Values(read))...) == nil
	changed := c.state.adopt(found, isWhole)
	log.unsaved = log.unsaved || changed

	for name := range known {
		if _, stays := read[name]; stays {
			return nil
		}
	}
	if !afresh || len(read) == 0 { // it may be another storage, or have lost its data
		c.state.shareWhatIsNotIn(found)
	}
	return nil
}

// readNewChanges returns the merger of the documents that are not known, and how reading went for each that is there.
func (c *cluster) readNewChanges(ctx context.Context, known map[string]error) (found changes, read map[string]error, err error) {
	for ctx.Err() == nil {
		names, err := c.list(ctx, changesFolder)
		if err != nil {
			return found, nil, err
		}
		read = map[string]error{}
		var unknown []string
		for _, name := range names {
			if problem, wasRead := known[name]; wasRead && problem == nil {
				read[name] = nil
			} else {
				unknown = append(unknown, name)
			}
		}
		loaded, err := c.load(ctx, changesFolder, unknown)
		if err != nil {
			return found, nil, err
		}
		if len(loaded) == len(unknown) {
			return mergeDocuments(loaded, read), read, nil
		}
		waitFor(ctx.Done(), pollInterval/10) // another instance has just merged some into a new one
	}
	return found, nil, errors.New("it lists changes that it does not have")
}

// mergeDocuments notes in read how each went. It takes the shortest first, so that a long one is copied once.
func mergeDocuments(documents map[string][]byte, read map[string]error) (merged changes) {
	bySize := func(a, b string) int { return cmp.Compare(len(documents[a]), len(documents[b])) }
	for _, name := range slices.SortedFunc(maps.Keys(documents), bySize) {
		one, err := decode(documents[name])
		merged, read[name] = merged.with(one.changes), err
	}
	return merged
}

func (c *cluster) send(ctx context.Context) error {
	log := &c.changes
	sending := c.state.beginSending()
	if sending.count() > 0 {
		if err := c.storeChanges(ctx, sending); err != nil {
			return err
		}
		c.state.endSending()
		log.unsaved = true
	}
	if !log.unannounced {
		return nil
	}
	if err := c.announce(ctx); err != nil {
		return err
	}
	return c.compact(ctx)
}

// changeName has a document's time and its number of records.
const changeName = "%d-%d-%s"

func (c *cluster) storeChanges(ctx context.Context, some changes) error {
	name := fmt.Sprintf(changeName, time.Now().Unix(), some.count(), rand.Text()+".json")
	if err := c.storage().Store(ctx, c.key(changesFolder, name), contents{changes: some}.encode()); err != nil {
		return err
	}
	c.changes.read[name], c.changes.unannounced = nil, true
	return nil
}

func (c *cluster) announce(ctx context.Context) error {
	err := c.storage().Store(ctx, c.key(changedKey), []byte(rand.Text()))
	c.changes.unannounced = err != nil
	return err
}

// compact replaces many documents by their merger. Two instances may do so at once: each stores all that it deletes.
func (c *cluster) compact(ctx context.Context) error {
	var names []string
	now := time.Now()
	oldestLeft := now
	for name, problem := range c.changes.read {
		var seconds, records int64
		_, _ = fmt.Sscanf(name, changeName, &seconds, &records, new(string)) // any other name counts as old
		written := time.Unix(seconds, 0)
		if problem == nil && (records <= longChange || now.Sub(written) > endedKept) {
			names = append(names, name)
		} else if written.Before(oldestLeft) {
			oldestLeft = written
		}
	}
	if len(names) <= maxChanges {
		return nil
	}
	loaded, err := c.load(ctx, changesFolder, names)
	if err != nil || len(loaded) < len(names) { // another instance is at it
		return err
	}
	read := map[string]error{}
	merged := mergeDocuments(loaded, read)
	if err := errors.Join(slices.Collect(maps.Values(read))...); err != nil {
		return err
	}
	// A record that has ended stays while it may hide one in a document that is left.
	if err := c.storeChanges(ctx, merged.remembered(oldestLeft)); err != nil {
		return err
	}
	for _, name := range names {
		delete(c.changes.read, name)
	}
	return errors.Join(c.remove(ctx, changesFolder, names), c.announce(ctx))
}

func (s *State) shareWhatIsNotIn(stored changes) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsent = s.unsent.with(s.all().remembered(time.Now()).newsTo(stored))
}

func (s *State) beginSending() changes {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sending, s.unsent = s.sending.with(s.unsent), changes{}
	return s.sending
}

func (s *State) endSending() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sending = changes{}
	s.version++
}

// adopt puts the cluster's changes in force, and reports whether the file needs them.
// If they are the whole of its settings, it drops any other that it has already shared.
func (s *State) adopt(found changes, isWhole bool) (changed bool) {
	s.mu.Lock()
	before := s.version
	news := s.merge(found)
	if isWhole {
		s.keepOnly(found.with(s.sending).with(s.unsent))
	}
	changed = s.version != before
	s.mu.Unlock()

	s.logAdopted(news)
	s.enforce(news)
	return changed
}

// keepOnly needs the lock.
func (s *State) keepOnly(kept changes) {
	now := time.Now()
	dropped := s.all().inForce(now).count() - kept.inForce(now).count()
	if dropped == 0 {
		return
	}
	s.log().Warn("some saved bans, drains or weights have ended, because the cluster's storage no longer has them", zap.Int("count", dropped))
	s.records = kept.settings
	s.publishSettings()
	s.publishBans(new(banTable).with(kept.bans))
	s.version++
}

func (s *State) logAdopted(news changes) {
	now := time.Now()
	s.logBans("the cluster has banned", news.inForce(now).bans)
	s.logBans("the cluster has unbanned", news.without(func(t term) bool { return t.until != undone }).bans)
	for k, r := range news.settings {
		switch {
		case r.until == undone:
			s.log().Info("the cluster has ended an upstream's "+string(k.kind), k.logFields()...)
		case !r.inForce(now):
		case k.kind == drain:
			s.log().Info("the cluster is draining an upstream", k.logFields()...)
		default:
			s.log().Info("the cluster has set an upstream's weight", append(k.logFields(), zap.Int("weight", r.weight))...)
		}
	}
}
