package admin

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

const maxDatagram = 65507

// exchangeDatagrams sends each line of standard input as a datagram, and prints those that come. UDP
// has no end, so once the input has ended it stops when the server has been silent for the wait.
func (d *dialer) exchangeDatagrams(conn net.Conn) error {
	var inputEnded atomic.Bool
	sent := make(chan error, 1)
	go func() {
		sent <- sendLines(conn)
		inputEnded.Store(true)
		_ = conn.SetReadDeadline(time.Now().Add(d.wait))
	}()
	for buffer := make([]byte, 1<<16); ; {
		n, err := conn.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return <-sent
		} else if err != nil {
			return fmt.Errorf("the datagrams do not arrive: %w", err)
		}
		if _, err := os.Stdout.Write(buffer[:n]); err != nil {
			return err
		}
		if inputEnded.Load() {
			_ = conn.SetReadDeadline(time.Now().Add(d.wait))
		}
	}
}

func sendLines(conn net.Conn) error {
	for lines := bufio.NewReaderSize(os.Stdin, maxDatagram); ; {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("a line is longer than a datagram can be, which is %d bytes", maxDatagram)
		}
		if len(line) > 0 {
			if _, err := conn.Write(line); err != nil {
				return fmt.Errorf("the datagrams do not arrive: %w", err)
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}
