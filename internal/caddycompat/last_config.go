package caddycompat

import (
	"sync"
	_ "unsafe" // for go:linkname

	"github.com/caddyserver/caddy/v2"
)

// Where Caddy no longer has a variable of such a name, ours is simply zero.
var (
	//go:linkname lastConfigMu github.com/caddyserver/caddy/v2.lastConfigMu
	lastConfigMu sync.RWMutex
	//go:linkname lastConfigFile github.com/caddyserver/caddy/v2.lastConfigFile
	lastConfigFile string
	//go:linkname lastConfigAdapter github.com/caddyserver/caddy/v2.lastConfigAdapter
	lastConfigAdapter string
)

// seesLastConfig is found out before Caddy has a config to remember.
var seesLastConfig = func() bool {
	caddy.SetLastConfig("file", "adapter", nil)
	defer caddy.SetLastConfig("", "", nil)
	return lastConfigFile == "file" && lastConfigAdapter == "adapter"
}()

// LastConfig returns the file that SIGUSR1 loads, with its adapter. There is none once the API has changed the config.
func LastConfig() (file, adapter string, err error) {
	if !seesLastConfig {
		return "", "", hidden("the file that SIGUSR1 loads")
	}
	lastConfigMu.RLock()
	defer lastConfigMu.RUnlock()
	return lastConfigFile, lastConfigAdapter, nil
}
