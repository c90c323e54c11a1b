package admin

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/internal/escapes"
	"github.com/caddy-ioloop/ioloop/internal/explain"
)

type explainFlags struct {
	config, adapter   string
	client, sni, send string
	alpn              []string
	expect            string
}

func explainCommand() *cobra.Command {
	f := new(explainFlags)
	cmd := &cobra.Command{
		Use:   "explain <address>",
		Short: "Prints the way that an imagined client would take, from the config file alone",
		Args:  oneArg,
		RunE:  func(cmd *cobra.Command, args []string) error { return f.run(args[0], cmd.Flags().Changed("expect")) },
	}
	cmd.Flags().StringVarP(&f.config, "config", "c", "", "Config file, if not ./Caddyfile")
	cmd.Flags().StringVarP(&f.adapter, "adapter", "a", "", "Name of the config's adapter")
	cmd.Flags().StringVar(&f.client, "client", "203.0.113.1", "The client's IP address")
	cmd.Flags().StringVar(&f.sni, "sni", "", "Begin with a TLS hello, or over UDP a QUIC one, for this name")
	cmd.Flags().StringSliceVar(&f.alpn, "alpn", nil, "Protocols that the hello offers")
	cmd.Flags().StringVar(&f.send, "send", "", `The client's first bytes, or those after its TLS handshake, with escapes such as \r\n and \x00`)
	cmd.Flags().StringVar(&f.expect, "expect", "", `Fail unless this is the last route; "" for none`)
	return cmd
}

func (f *explainFlags) run(address string, expects bool) error {
	ip, err := netip.ParseAddr(f.client)
	if err != nil {
		return fmt.Errorf("--client: %q is not an IP address; write for example 203.0.113.1", f.client)
	}
	send, err := escapes.Decode(f.send)
	if err != nil {
		return fmt.Errorf("--send: %w", err)
	}
	caddy.BufferedLog() // and never flushed: what the adapter has to say is not what was asked
	config, _, _, err := caddycmd.LoadConfig(f.config, f.adapter)
	if err != nil {
		return err
	}
	if len(config) == 0 {
		return errors.New("there is no Caddyfile here; name the config with --config")
	}
	result, err := explain.Run(config, address, explain.Client{IP: ip.Unmap(), ServerName: f.sni, ALPN: f.alpn, Send: send})
	if err != nil {
		return err
	}
	report := slices.Concat(result.Lines, []string{"", result.Outcome, "Last route: " + orNone(result.Route), ""})
	if _, err := os.Stdout.WriteString(strings.Join(report, "\n")); err != nil {
		return err
	}
	if want := strings.TrimPrefix(f.expect, "@"); expects && result.Route != want {
		return fmt.Errorf("the last route is %s, not %s", orNone(result.Route), orNone(want))
	}
	return nil
}

func orNone(route string) string {
	if route == "" {
		return "(none)"
	}
	return route
}
