// Package version says what the binary was built from.
package version

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/caddyserver/caddy/v2"
)

const modulePath = "github.com/caddy-ioloop/ioloop"

// stamped is for a release's build to set, with -ldflags "-X github.com/caddy-ioloop/ioloop/admin/internal/version.stamped=v1.2.3".
var stamped string

// Versions are those of one binary.
type Versions struct {
	Ioloop string `json:"ioloop"`
	Caddy  string `json:"caddy"`
	Go     string `json:"go"`
}

// Own returns this binary's versions.
func Own() Versions {
	ofCaddy, _ := caddy.Version()
	build, _ := debug.ReadBuildInfo()
	return Versions{cmp.Or(stamped, versionIn(build), "unknown"), ofCaddy, runtime.Version()}
}

// versionIn returns the module's tag, or the version that Go makes of its commit, or says which directory it was built from.
func versionIn(build *debug.BuildInfo) string {
	if build == nil {
		return ""
	}
	module := &build.Main
	if i := slices.IndexFunc(build.Deps, func(m *debug.Module) bool { return m.Path == modulePath }); i >= 0 {
		module = cmp.Or(build.Deps[i].Replace, build.Deps[i])
	}
	switch {
	case module.Version != "" && module.Version != "(devel)":
		return module.Version
	case module != &build.Main:
		return "(built from " + module.Path + ")"
	}
	return ""
}
