//go:build linux

package harness

import (
	"os/exec"
	"syscall"
)

// Kill ends the process as a crash would.
func (c *Caddy) Kill() {
	c.t.Helper()
	c.Signal(syscall.SIGKILL)
	Receive(c.t, "caddy to die", c.exited)
}

// StartAgain starts another process in the place of one that has ended, with its home, environment and admin address.
func (c *Caddy) StartAgain(config string) *Caddy {
	c.t.Helper()
	next, err := tryStart(c.t, c.cmd.Path, config, func(cmd *exec.Cmd) { cmd.Dir, cmd.Env = c.cmd.Dir, c.cmd.Env })
	Must(c.t, err)
	next.Home = c.Home
	return next
}
