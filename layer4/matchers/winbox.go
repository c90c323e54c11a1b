package matchers

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

const winboxKeySize = 32

// A winboxLogin is the message with which WinBox begins its key exchange.
type winboxLogin struct{ mode, username string }

var winboxMessage = newFirstMessage("a winbox matcher", readWinbox)

func init() {
	winboxMessage.placeholder("l4.winbox.username", func(login *winboxLogin) string { return login.username })
}

// readWinbox reads a length, the type 6, a user's name that ends in a zero, a public key, and that key's parity.
func readWinbox(in *cursor) winboxLogin {
	const afterName = 1 + winboxKeySize + 1
	size := in.number(1, afterName+1, math.MaxUint8)
	in.literal("\x06")
	name := in.text(size-afterName, isGraphic)
	in.literal("\x00")
	in.bytes(winboxKeySize)
	in.number(1, 0, 1)
	if username, romon := strings.CutSuffix(string(name), "+r"); romon {
		return winboxLogin{"romon", username}
	}
	return winboxLogin{"standard", string(name)}
}

// Winbox matches the login of MikroTik's WinBox.
type Winbox struct {
	// Modes are "standard" or "romon". Default: both.
	Modes []string `json:"modes,omitempty"`

	// Username is what the user typed as the login.
	Username string `json:"username,omitempty"`

	// UsernameRegexp is a pattern for it.
	UsernameRegexp string `json:"username_regexp,omitempty"`

	modes    []string
	username textRule
}

// CaddyModule implements caddy.Module.
func (*Winbox) CaddyModule() caddy.ModuleInfo { return moduleInfo[Winbox]("winbox") }

// Provision implements caddy.Provisioner.
func (m *Winbox) Provision(ctx caddy.Context) (err error) {
	winboxMessage.source.Provide(ctx)
	m.modes, err = choices("modes", m.Modes, "standard", "romon")
	if err != nil {
		return err
	}
	if name, romon := strings.CutSuffix(m.Username, "+r"); romon {
		return fmt.Errorf("username: +r is not part of the name; write username %s, and modes romon", name)
	}
	m.username, err = loadTextRule(ctx, "username", m.Username, m.UsernameRegexp)
	return err
}

// Match implements layer4.Matcher.
func (m *Winbox) Match(c *layer4.Client, peeked []byte) layer4.Verdict {
	login, verdict := winboxMessage.peek(c, peeked)
	if verdict != layer4.Yes {
		return verdict
	}
	return verdictOf(slices.Contains(m.modes, login.mode) && m.username.allows(c, login.username, identical))
}

// UnmarshalCaddyfile reads:
//
//	winbox {
//		modes standard|romon...
//		username <name>
//		username_regexp <pattern>
//	}
func (m *Winbox) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return readOptions(d, directive.Options{
		"modes":           directive.List(&m.Modes),
		"username":        directive.String(&m.Username),
		"username_regexp": directive.String(&m.UsernameRegexp),
	})
}

var _ caddy.Provisioner = (*Winbox)(nil)
