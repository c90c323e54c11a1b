package resp

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
)

const maxChannels = 1024 // for each client

// A Client is one connection's side of a broker.
type Client interface {
	io.ReadWriter
	Subscribe(channel string)
	Unsubscribe(channel string)
	// Publish returns how many subscribers the message goes to.
	Publish(channel, message []byte) int
}

// Serve answers PING, SUBSCRIBE, UNSUBSCRIBE, PUBLISH and QUIT. It returns nil after QUIT, and [io.EOF] at the end of the input.
func Serve(client Client) error {
	s := session{Client: client, channels: map[string]bool{}}
	defer func() {
		for channel := range s.channels {
			client.Unsubscribe(channel)
		}
	}()
	for commands := NewReader(client); ; {
		words, err := commands.Next()
		if errors.Is(err, ErrProtocol) {
			s.reply("-ERR protocol error\r\n")
		}
		if err == nil {
			err = s.run(words[0], words[1:])
		}
		if err != nil || s.quit {
			return err
		}
	}
}

type session struct {
	Client
	channels map[string]bool
	scratch  []byte
	quit     bool
	err      error // of the last write
}

func (s *session) run(name []byte, args [][]byte) error {
	is := func(command string) bool { return bytes.EqualFold(name, []byte(command)) }
	switch subscribed := len(s.channels) > 0; {
	case is("publish") && len(args) == 2 && !subscribed:
		s.send(AppendInteger(s.scratch, s.Publish(args[0], args[1])))
	case is("ping") && len(args) <= 1:
		s.pong(bytes.Join(args, nil), subscribed)
	case is("subscribe") && len(args) > 0 && len(s.channels)+len(args) <= maxChannels:
		for _, channel := range args {
			s.change("subscribe", string(channel))
		}
	case is("unsubscribe"):
		s.unsubscribe(args)
	case is("quit"):
		s.reply("+OK\r\n")
		s.quit = true
	default:
		s.reply("-ERR send PING, SUBSCRIBE with up to 1024 channels, UNSUBSCRIBE, QUIT, or while not subscribed PUBLISH channel message\r\n")
	}
	return s.err
}

func (s *session) pong(text []byte, subscribed bool) {
	switch {
	case subscribed:
		s.send(AppendString(append(s.scratch, "*2\r\n$4\r\npong\r\n"...), text))
	case len(text) > 0:
		s.send(AppendString(s.scratch, text))
	default:
		s.reply("+PONG\r\n")
	}
}

func (s *session) unsubscribe(channels [][]byte) {
	for _, channel := range channels {
		s.change("unsubscribe", string(channel))
	}
	if len(channels) > 0 {
		return
	}
	if len(s.channels) == 0 {
		s.reply("*3\r\n$11\r\nunsubscribe\r\n$-1\r\n:0\r\n")
	}
	for _, channel := range slices.Sorted(maps.Keys(s.channels)) {
		s.change("unsubscribe", channel)
	}
}

func (s *session) change(kind, channel string) {
	switch had := s.channels[channel]; {
	case kind == "subscribe" && !had:
		s.channels[channel] = true
		s.Subscribe(channel)
	case kind == "unsubscribe" && had:
		delete(s.channels, channel)
		s.Unsubscribe(channel)
	}
	s.send(AppendInteger(AppendEvent(s.scratch, kind, channel), len(s.channels)))
}

func (s *session) reply(text string) { s.send(append(s.scratch, text...)) }

func (s *session) send(reply []byte) {
	_, s.err = s.Write(reply)
	s.scratch = reply[:0]
}
