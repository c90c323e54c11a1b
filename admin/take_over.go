package admin

import (
	"errors"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/admin/internal/version"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/upgrade"
)

// runFlags are those of `caddy run` that matter to an upgrade.
type runFlags struct {
	pidFile string
	watch   bool
}

func parseRunFlags(args []string) (f runFlags) {
	flags := new(cobra.Command).Flags()
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.StringVar(&f.pidFile, "pidfile", "", "")
	flags.BoolVarP(&f.watch, "watch", "w", false, "")
	_ = flags.Parse(args) // Caddy has accepted them
	return f
}

// takeOverCommand is `caddy run` for the new process of an upgrade. Its arguments are the first process's.
func takeOverCommand() *cobra.Command {
	return &cobra.Command{Use: "take-over", Hidden: true, RunE: func(*cobra.Command, []string) error {
		stdin, _ := net.FileConn(os.Stdin)
		conn, ok := stdin.(*net.UnixConn)
		if !ok {
			return errors.New("only a running Caddy starts this command; write caddy ioloop upgrade")
		}
		if err := upgrade.Of(root.Process()).TakeOver(conn, version.Own().Ioloop); err != nil {
			return err
		}
		select {}
	}}
}
