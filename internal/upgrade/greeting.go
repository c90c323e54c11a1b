package upgrade

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
)

// format is the version of the hand-over. It changes only when another release would misread one.
//
// Every format begins alike, so that two can refuse each other: the old process sends a zero byte and a
// greeting, and the new one answers with a greeting, each as a line of JSON.
const format = 2

type greeting struct {
	Format int
	Error  string `json:",omitempty"`
}

var errEnded = errors.New("it ended before it was serving, and Caddy's log may say why")

// greet is the old process's half.
func greet(conn net.Conn) error {
	_, _ = fmt.Fprintf(conn, "\x00{\"Format\":%d}\n", format) // if it has gone, its answer may still say why
	var answer greeting
	if json.NewDecoder(conn).Decode(&answer) != nil {
		return errEnded
	}
	if answer.Error != "" {
		return errors.New(answer.Error)
	}
	return nil
}

// answerGreeting is the new process's half. The old one sends no more until it has the answer.
func answerGreeting(conn net.Conn) error {
	input := bufio.NewReader(conn)
	var theirs greeting
	if _, err := input.ReadString(0); err != nil {
		return err
	}
	if err := json.NewDecoder(input).Decode(&theirs); err != nil {
		return err
	}
	var refusal error
	answer := greeting{Format: format}
	if theirs.Format != format {
		refusal = fmt.Errorf("it takes over in format %d, and the running process has format %d; restart Caddy instead", format, theirs.Format)
		answer.Error = refusal.Error()
	}
	return errors.Join(refusal, json.NewEncoder(conn).Encode(answer))
}
