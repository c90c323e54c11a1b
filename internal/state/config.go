package state

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/handover"
)

// waitToJoin is how long the first client waits for the cluster's settings.
const waitToJoin = 3 * time.Second

// A Config says where the settings are kept.
type Config struct {
	Instance string // see [InstanceName]
	File     string // empty to save nothing
	Cluster  string // empty to share nothing
	Storage  certmagic.Storage
	Logger   *zap.Logger
}

// InstanceName names a Caddy after what stays the same when it restarts. Caddy's own instance ID will
// not do: replicas with one data directory share it. The admin address is empty if there is none.
func InstanceName(adminAddress string) string {
	host, _ := os.Hostname()
	if adminAddress == "" {
		return host
	}
	return host + " " + adminAddress
}

var unfitForFileName = regexp.MustCompile(`[^\pL\pN.-]+`)

// FileOf returns the path of an instance's file, in Caddy's data directory.
func FileOf(instance string) string {
	return filepath.Join(caddy.AppDataDir(), "ioloop", unfitForFileName.ReplaceAllString(instance, "_")+".json")
}

// Start is [State.Use] for a config that has none before it, so that Caddy has the settings when it says that it is ready.
func (s *State) Start(config *Config) {
	if s.config.Load() == nil {
		s.Use(config)
	}
}

// Use puts the saved and shared settings in force, and keeps them as config says from now on. It is for a config
// that is about to get its first client: until then nothing is read or written. What fails is logged and reported.
func (s *State) Use(config *Config) {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	if running := s.cluster.Load(); running != nil && running.name != config.Cluster {
		s.cluster.Swap(nil).leave()
	}
	s.config.Store(config)
	s.useFile(config.File)
	s.useClusterName(config.Cluster)
	if s.exchange.Phase() != handover.TakingOver {
		s.startKeeping()
		return
	}
	// It has all that the old process knew, so the upgrade need not wait for a storage.
	s.exchange.AfterTakeOver(func() {
		go func() {
			s.configuring.Lock()
			defer s.configuring.Unlock()
			s.startKeeping()
		}()
	})
}

// useClusterName has an instance bring its own settings to a cluster that is new to it.
func (s *State) useClusterName(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name == s.clusterName {
		return
	}
	s.clusterName, s.sending, s.unsent = name, changes{}, changes{}
	if name != "" {
		s.unsent = s.all().inForce(time.Now())
	}
	s.version++
}

// startKeeping needs the lock for configuring.
func (s *State) startKeeping() {
	config, running := s.config.Load(), s.cluster.Load()
	if config == nil || s.exchange.Phase() == handover.Retired {
		return
	}
	if running != nil {
		running.config.Store(config)
	} else {
		s.join(config)
	}
	_ = s.save() // which logs its error
}

// Release ends the use of a config's storage and logger, unless a later config has taken its place.
func (s *State) Release(config *Config) {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	if config == nil || s.config.Load() != config {
		return
	}
	s.cluster.Swap(nil).leave()
	_ = s.save() // which logs its error
	s.config.Store(nil)
	if s.exchange.Phase() == handover.Retired { // it admits nobody more, and may stay for long
		s.mu.Lock()
		defer s.mu.Unlock()
		s.publishBans(new(banTable))
	}
}

// A Report says how the settings are kept.
type Report struct {
	File string `json:"file,omitempty"`
	// FileProblem is why the file cannot be read or written.
	FileProblem string `json:"file_problem,omitempty"`

	Cluster   string     `json:"cluster,omitempty"`
	Instances []Instance `json:"instances,omitempty"`
	// Problem is why the cluster's storage fails.
	Problem string `json:"problem,omitempty"`
}

// Report waits for no disk and no storage.
func (s *State) Report() (report Report) {
	if status := s.file.status.Load(); status != nil {
		report.File, report.FileProblem = status.path, status.problem
	}
	if c := s.cluster.Load(); c != nil {
		report.Cluster, report.Instances = c.name, c.instances()
		if _, err := c.trouble(); err != nil {
			report.Problem = err.Error()
		}
	}
	return report
}

// Unshared says why the last commands have yet to reach the cluster's storage, if that is so.
func (s *State) Unshared() error {
	c := s.cluster.Load()
	if c == nil {
		return nil
	}
	if _, err := c.trouble(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sending.count()+s.unsent.count() > 0 {
		return fmt.Errorf("the storage of cluster %s is slow", c.name)
	}
	return nil
}
