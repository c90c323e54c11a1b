package admin

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/internal/process"
)

// runFlags are those of `caddy run` that matter after its start.
type runFlags struct {
	config, adapter, pidFile string
	resume, watch            bool
}

func parseRunFlags(args []string) (f runFlags, err error) {
	flags := new(cobra.Command).Flags()
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.StringVarP(&f.config, "config", "c", "", "")
	flags.StringVarP(&f.adapter, "adapter", "a", "", "")
	flags.StringVar(&f.pidFile, "pidfile", "", "")
	flags.BoolVarP(&f.resume, "resume", "r", false, "")
	flags.BoolVarP(&f.watch, "watch", "w", false, "")
	err = flags.Parse(args)
	return f, err
}

// takeOverCommand is `caddy run` for the new process of an upgrade. Its arguments are the first process's.
func takeOverCommand() *cobra.Command {
	return &cobra.Command{Use: "take-over", Hidden: true, RunE: func(_ *cobra.Command, args []string) error {
		flags, err := parseRunFlags(args)
		if err != nil {
			return err
		}
		flags.reloadOnSignal()
		if err := process.TakeOver(ownVersions().Ioloop, flags.pidFile); err != nil {
			return err
		}
		select {}
	}}
}

// reloadOnSignal names the file that SIGUSR1 loads, and its adapter, as `caddy run` finds them.
func (f runFlags) reloadOnSignal() {
	file := cmp.Or(f.config, "Caddyfile")
	if _, err := os.Stat(file); err != nil || f.resume {
		return
	}
	name := strings.ToLower(filepath.Base(file))
	if f.adapter == "" && filepath.Ext(name) != ".json" && (strings.HasPrefix(name, "caddyfile") || strings.HasSuffix(name, ".caddyfile")) {
		f.adapter = "caddyfile"
	}
	caddy.SetLastConfig(file, f.adapter, func(file, adapter string) error {
		config, _, _, err := caddycmd.LoadConfig(file, adapter)
		if err != nil {
			return err
		}
		return caddy.Load(config, true)
	})
}
