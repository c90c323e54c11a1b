package process

import (
	"encoding/json"
	"errors"
	"os"
	"sync/atomic"
	"time"
)

// UpgradeOptions say how this process is to be replaced.
type UpgradeOptions struct {
	// Config returns the running config's JSON. It is called once reloads are refused.
	Config func() (json.RawMessage, error)
	// Drain is how long this process may go on serving its open connections. Nil is no limit.
	Drain *time.Duration
	// Timeout is how long the new one may take to serve.
	Timeout time.Duration
	// Version is this binary's.
	Version string
}

// Upgraded tells of an upgrade that has succeeded.
type Upgraded struct {
	Binary  string     `json:"binary"`
	PID     int        `json:"pid"`
	Version string     `json:"version"`
	Old     OldProcess `json:"old"`
}

// A process is in sole charge of its ports and its config, except around an upgrade.
const (
	inCharge    int32 = iota
	takingOver        // it is the new one, and the old one has not yet given way
	handingOver       // it is the old one, and goes back to being in charge if the new one fails
	retired           // it serves only the connections that it has
)

var role atomic.Int32

// ErrUpgrading refuses a change that only one of the two processes would get.
var ErrUpgrading = errors.New("an upgrade is under way; try again in a moment")

// Upgrading reports whether another process has, or is getting, this one's config and state.
func Upgrading() bool { return role.Load() != inCharge }

// CheckReload fails once the running config has been promised to another process.
func CheckReload() error {
	if role.Load() >= handingOver {
		return ErrUpgrading
	}
	return nil
}

func isRetired() bool { return role.Load() == retired }

// RunArgs returns the arguments with which Caddy was started, before any upgrade.
func RunArgs() []string {
	if len(os.Args) > 3 && os.Args[2] == "take-over" {
		return os.Args[4:]
	}
	return os.Args[1:]
}
