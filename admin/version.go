package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"
)

const modulePath = "github.com/caddy-ioloop/ioloop"

// stampedVersion is for a release's build to set, with -ldflags "-X github.com/caddy-ioloop/ioloop/admin.stampedVersion=v1.2.3".
var stampedVersion string

type versions struct {
	Ioloop string `json:"ioloop"`
	Caddy  string `json:"caddy"`
	Go     string `json:"go"`
}

func ownVersions() versions {
	ofCaddy, _ := caddy.Version()
	build, _ := debug.ReadBuildInfo()
	return versions{cmp.Or(stampedVersion, versionIn(build), "unknown"), ofCaddy, runtime.Version()}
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

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Prints this binary's versions of ioloop, Caddy and Go", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "Print them as JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		v := ownVersions()
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(v)
		}
		_, err := fmt.Printf("ioloop %s\nCaddy  %s\nGo     %s\n", v.Ioloop, v.Caddy, v.Go)
		return err
	}
	return cmd
}
