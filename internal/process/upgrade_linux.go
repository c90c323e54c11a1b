package process

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
)

// ownPath is where the binary was at the start, with symbolic links as they were given: an upgrade may repoint one.
var ownPath = findOwnPath()

func findOwnPath() string {
	resolved, _ := os.Executable()
	if len(os.Args) == 0 {
		return resolved
	}
	given, _ := exec.LookPath(os.Args[0])
	given, _ = filepath.Abs(given)
	a, errA := os.Stat(given)
	b, errB := os.Stat(resolved)
	if errA != nil || errB != nil || !os.SameFile(a, b) {
		return resolved
	}
	return given
}

// Upgrade starts the binary that is now at this one's path, hands it the config, sockets, bans and drains, and
// retires this process once that one serves. After an error nothing has changed. It must not be called from a loop.
func Upgrade(options UpgradeOptions) (Upgraded, error) {
	if err := checkSupervisor(); err != nil {
		return Upgraded{}, err
	}
	if !role.CompareAndSwap(inCharge, handingOver) {
		return Upgraded{}, ErrUpgrading
	}
	defer role.CompareAndSwap(handingOver, inCharge)
	upgraded, err := upgrade(options)
	if err != nil {
		logger.Error("the upgrade failed, and this process goes on serving", zap.Error(err))
		return upgraded, fmt.Errorf("%w; nothing has changed", err)
	}
	return upgraded, nil
}

// checkSupervisor refuses where the old process's exit would end the new one too.
func checkSupervisor() error {
	switch {
	case os.Getpid() == 1:
		return errors.New("this is its container's first process, whose exit would stop the container; replace the container instead")
	case os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(os.Getpid()) && os.Getenv("NOTIFY_SOCKET") == "":
		return errors.New("systemd would stop the service when the old process exits; give the unit Type=notify, and restart it once")
	}
	return nil
}

func upgrade(options UpgradeOptions) (Upgraded, error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), options.Timeout, fmt.Errorf("it was not serving after %v", options.Timeout))
	defer cancel()
	config, err := options.Config()
	if err != nil {
		return Upgraded{}, err
	}
	r, err := planRetirement(config, options)
	if err != nil {
		return Upgraded{}, err
	}
	if err := validate(ctx, config); err != nil {
		return Upgraded{}, fmt.Errorf("%s cannot load the running config: %w", ownPath, err)
	}

	h, err := collectHandover(config, r)
	defer h.closeDescriptors()
	if err != nil {
		return Upgraded{}, fmt.Errorf("cannot pass the sockets on: %w", err)
	}
	files := saveSocketFiles(r.unixSockets)
	next, err := runSuccessor(ctx, h)
	if err != nil {
		files.restore()
		_ = r.reports.Close()
		return Upgraded{}, fmt.Errorf("%s did not take over: %w", ownPath, cmp.Or(context.Cause(ctx), err))
	}
	files.discard()
	r.sharedWithNext = inodesOfNext(h.descriptors)
	h.closeDescriptors()
	return Upgraded{Binary: ownPath, PID: next.PID, Version: next.Version, Old: r.retire(next)}, nil
}

// crashLine says why a Go program has crashed. Its stacks follow.
var crashLine = regexp.MustCompile(`(?m)^(panic|fatal error): .*`)

// validate finds most faults before the new binary has bound anything.
func validate(ctx context.Context, config json.RawMessage) error {
	if string(bytes.TrimSpace(config)) == "null" { // no config has been loaded, and `caddy validate` would panic
		config = []byte("{}")
	}
	cmd := exec.CommandContext(ctx, ownPath, "validate", "--config", "-")
	cmd.Stdin, cmd.WaitDelay = bytes.NewReader(config), time.Second
	output, err := cmd.CombinedOutput()
	if err == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	output = bytes.TrimSpace(output)
	line := crashLine.Find(output)
	if line == nil {
		line = output[bytes.LastIndexByte(output, '\n')+1:]
	}
	var logged struct{ Msg string }
	_ = json.Unmarshal(line, &logged) // it need not be Caddy's
	if said := cmp.Or(logged.Msg, strings.TrimPrefix(string(line), "Error: ")); said != "" {
		return fmt.Errorf("%.1000s (%w)", said, err)
	}
	return err
}

// runSuccessor returns once the new process is in charge, or has been killed.
func runSuccessor(ctx context.Context, h *handover) (next successor, err error) {
	ours, theirs, err := socketPair(syscall.SOCK_STREAM)
	if err != nil {
		return next, err
	}
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()

	// The channel is its standard input, and not a further descriptor, so that each fd/N keeps its number.
	cmd := exec.Command(ownPath, append([]string{"ioloop", "take-over", "--"}, RunArgs()...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, os.Stdout, os.Stderr
	if os.Getenv("NOTIFY_SOCKET") != "" { // systemd sees a crash only of its own child
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT}
	}
	err = cmd.Start()
	if _ = theirs.Close(); err != nil {
		return next, err
	}
	go func() { _ = cmd.Wait() }()
	if err = negotiate(ours, h, &next); err != nil {
		_ = cmd.Process.Kill()
	}
	return next, err
}

// negotiate is the old process's half of the exchange. TakeOver is the other.
func negotiate(channel *net.UnixConn, h *handover, next *successor) error {
	errEnded := errors.New("it ended before it was serving, and Caddy's log may say why")
	answers := json.NewDecoder(channel)
	_ = h.send(channel) // if it has stopped reading, its answer may still say why
	switch err := answers.Decode(next); {
	case err != nil:
		return errEnded
	case next.Error != "":
		return errors.New(next.Error)
	case caddy.Exiting():
		return errors.New("the old process has been told to stop")
	}
	if json.NewEncoder(channel).Encode(true) != nil || answers.Decode(new(bool)) != nil {
		if next.PIDFile != "" {
			_ = caddy.PIDFile(next.PIDFile)
		}
		return errEnded
	}
	// systemd listens only to the main process, so the new one must be that before it takes a reload or the next upgrade.
	if err := notifySystemd("MAINPID=" + strconv.Itoa(next.PID) + "\nREADY=1"); err != nil {
		logger.Error("cannot tell systemd of the new main process", zap.Error(err))
	}
	_ = channel.CloseWrite()
	_, _ = io.Copy(io.Discard, channel) // it ends once the new one takes commands
	return nil
}

// notifySystemd is needed because Caddy's package notify sends only messages of its own.
func notifySystemd(message string) error {
	path := os.Getenv("NOTIFY_SOCKET")
	if path == "" {
		return nil
	}
	conn, err := net.Dial("unixgram", path)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = io.WriteString(conn, message)
	return err
}

// savedFiles maps the paths of Unix sockets to second links to the same files. A new process that
// cannot take over such a socket replaces its file, and if it then fails, ours would be unreachable.
type savedFiles map[string]string

func saveSocketFiles(addresses []Address) savedFiles {
	saved := savedFiles{}
	for _, address := range addresses {
		path := address.endpoint.path
		if !address.endpoint.hasFile() {
			continue
		}
		if err := os.Link(path, oldName(path)); err == nil {
			saved[path] = oldName(path)
		} else if !errors.Is(err, os.ErrNotExist) {
			logger.Warn("this upgrade may leave a Unix socket unreachable until a restart", zap.Error(err))
		}
	}
	return saved
}

func oldName(path string) string { return path + ".old-" + strconv.Itoa(os.Getpid()) }

func (saved savedFiles) restore() {
	defer saved.discard() // renaming leaves a link to the same file
	for path, link := range saved {
		if err := os.Rename(link, path); err != nil {
			logger.Error("cannot put back the file of a Unix socket", zap.Error(err))
		}
	}
}

func (saved savedFiles) discard() {
	for _, link := range saved {
		_ = os.Remove(link)
	}
}
