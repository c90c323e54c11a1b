package upgrade

import (
	"bufio"
	"bytes"
	"math"
	"os"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddy-ioloop/ioloop/internal/caddycompat"
	"github.com/caddy-ioloop/ioloop/internal/handover"
	"github.com/caddy-ioloop/ioloop/internal/observe"
	"github.com/caddy-ioloop/ioloop/internal/root"
	"github.com/caddy-ioloop/ioloop/internal/sockfd"
)

const (
	// relayBuffer is how much of a log an old process sends at once, unless one entry is longer.
	relayBuffer = 64 << 10
	// relayPatience is how long an old process that is about to exit waits to be rid of its last entries.
	relayPatience = 5 * time.Second
)

// A logRelay leaves each rolling log file with one writer: the process in charge. An old process's writers are
// pointed at pipes, from which it sends the lines on. Other logs are appended to, and can have several writers.
type logRelay struct {
	exchange *handover.Exchange
	logs     *observe.Logs
	yours    handover.Message[struct{}, struct{}]
	write    handover.Message[logLines, bool]

	own     chan struct{} // closed once the files are this process's
	takeOwn func()

	relays   sync.WaitGroup
	endPipes []func()
}

type logLines struct {
	Writer string // Caddy's key
	Text   []byte
}

func newLogRelay(r *root.Root) *logRelay {
	l := &logRelay{exchange: handover.Of(r), logs: observe.LogsOf(r), own: make(chan struct{})}
	l.yours = handover.Handle(l.exchange, "take the logs", func(struct{}, []int) struct{} {
		l.takeOwn()
		return struct{}{}
	})
	l.write = handover.Handle(l.exchange, "log", l.onLines)
	l.exchange.OnRetire(l.start)
	return l
}

func (l *logRelay) rolling() map[string]caddycompat.RollingLog {
	logs, err := caddycompat.RollingLogs()
	if err != nil {
		l.logs.Logger().Warn("old and new processes may overwrite each other's lines in a log file", zap.Error(err))
	}
	return logs
}

// reopen has the process append, to the files that now have the logs' paths.
func (l *logRelay) reopen() {
	for _, log := range l.rolling() {
		log.Reopen()
	}
}

// hold is for the new process, which keeps its own entries back until the old one has let go of the files.
func (l *logRelay) hold() {
	release := l.logs.Hold()
	l.takeOwn = sync.OnceFunc(func() {
		l.reopen()
		release()
		close(l.own)
	})
	l.exchange.AfterTakeOver(l.takeOwn)
}

// onLines reports false if this process has no such log.
func (l *logRelay) onLines(lines logLines, _ []int) bool {
	<-l.own
	log, found := l.rolling()[lines.Writer]
	if found {
		_, _ = log.Write(lines.Text) // what cannot be written here could not be written there
	}
	return found
}

// start is for the old process.
func (l *logRelay) start() {
	for key, log := range l.rolling() {
		reader, writer, err := os.Pipe()
		if err != nil {
			l.logs.Logger().Warn("old and new processes may overwrite each other's lines in a log file", zap.Error(err))
			continue
		}
		fd, _ := sockfd.Of(writer)
		path := log.Redirect("/proc/self/fd/" + strconv.Itoa(fd))
		l.endPipes = append(l.endPipes, func() {
			log.Redirect(path)
			_ = writer.Close()
		})
		l.relays.Go(func() { l.relay(key, path, reader) })
	}
	_, _ = l.yours.AskNext(struct{}{})
}

// relay sends whole lines. If no process is in charge any more, it appends them to the file itself.
func (l *logRelay) relay(key, path string, pipe *os.File) {
	defer pipe.Close()
	input := bufio.NewScanner(pipe)
	input.Buffer(make([]byte, relayBuffer), math.MaxInt)
	input.Split(wholeLines)
	for input.Scan() {
		if written, _ := l.write.AskNext(logLines{key, input.Bytes()}); written {
			continue
		}
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0); err == nil {
			_, _ = file.Write(input.Bytes())
			_ = file.Close()
		}
	}
}

// wholeLines splits input after its last newline.
func wholeLines(input []byte, atEOF bool) (advance int, lines []byte, err error) {
	end := bytes.LastIndexByte(input, '\n') + 1
	if atEOF {
		end = len(input)
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, input[:end], nil
}

// stop waits for the last lines to be sent.
func (l *logRelay) stop() {
	sent := make(chan struct{})
	go func() {
		for _, end := range l.endPipes {
			end()
		}
		l.relays.Wait()
		close(sent)
	}()
	select {
	case <-sent:
	case <-time.After(relayPatience):
	}
}
