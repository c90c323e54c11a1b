package version

import (
	"runtime/debug"
	"testing"
)

func TestVersionIsTheTagOrTheCommitOrTheDirectory(t *testing.T) {
	const commit = "v0.0.0-20260101000000-0123456789ab"
	xcaddy := func(ours debug.Module) *debug.BuildInfo {
		ours.Path = modulePath
		return &debug.BuildInfo{Main: debug.Module{Path: "caddy", Version: "(devel)"}, Deps: []*debug.Module{{Path: "other", Version: "v9.0.0"}, &ours}}
	}
	for want, build := range map[string]*debug.BuildInfo{
		"v0.2.0":                   xcaddy(debug.Module{Version: "v0.2.0"}),
		"(built from /src/ioloop)": xcaddy(debug.Module{Version: "v0.0.0", Replace: &debug.Module{Path: "/src/ioloop", Version: "(devel)"}}),
		commit:                     {Main: debug.Module{Path: modulePath, Version: commit}},
		"":                         {Main: debug.Module{Path: modulePath, Version: "(devel)"}},
	} {
		if got := versionIn(build); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
