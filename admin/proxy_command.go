package admin

import (
	"errors"
	"fmt"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/spf13/cobra"
	"go.uber.org/zap"
)

const proxyExample = "write for example --from :5432 --to 10.0.0.1:5432"

type proxyFlags struct {
	from, to []string
	tls      string
	log      bool

	last  *[]string // the list of the latest --from or --to
	taken int       // how many of the arguments are in a list
}

func proxyCommand() *cobra.Command {
	f := new(proxyFlags)
	cmd := &cobra.Command{
		Use:   "proxy --from <address>... --to <address>...",
		Short: "Runs one TCP or UDP proxy, with no config file",
		RunE:  func(_ *cobra.Command, args []string) error { return f.run(args) },
	}
	addTo := func(list *[]string) func(string) error {
		return func(addresses string) error {
			err := f.takeArgs(cmd.Flags().Args())
			*list = append(*list, strings.Split(addresses, ",")...)
			f.last = list
			return err
		}
	}
	cmd.Flags().Func("from", "The `addresses` to listen on, such as :5432 or udp/:53", addTo(&f.from))
	cmd.Flags().Func("to", "The `addresses` of the upstreams to spread the clients over", addTo(&f.to))
	cmd.Flags().StringVar(&f.tls, "tls", "", "End the clients' TLS, with a certificate that Caddy obtains for this name")
	cmd.Flags().BoolVar(&f.log, "log", false, "Log each connection")
	return cmd
}

// takeArgs adds the new ones among the arguments so far to the list of the flag that they follow.
func (f *proxyFlags) takeArgs(args []string) error {
	for _, arg := range args[f.taken:] {
		if f.last == nil {
			return fmt.Errorf("%q follows neither --from nor --to; %s", arg, proxyExample)
		}
		*f.last = append(*f.last, arg)
	}
	f.taken = len(args)
	return nil
}

func (f *proxyFlags) run(args []string) error {
	if err := f.takeArgs(args); err != nil {
		return err
	}
	if len(f.from) == 0 || len(f.to) == 0 {
		return errors.New("this needs both --from and --to; " + proxyExample)
	}
	caddy.TrapSignals()
	if err := caddy.Run(f.config()); err != nil {
		// What comes before the server's addresses is about a config that the user did not write.
		_, problem, found := strings.Cut(err.Error(), "server "+strings.Join(f.from, " ")+": ")
		if !found {
			return err
		}
		return fmt.Errorf("cannot proxy: %s", strings.TrimPrefix(problem, "route default: "))
	}
	caddy.Log().Info("ioloop is proxying", zap.Strings("from", f.from), zap.Strings("to", f.to))
	select {} // until a signal
}

// config has no admin endpoint and saves nothing, so that it can run beside another Caddy.
func (f *proxyFlags) config() *caddy.Config {
	type object = map[string]any
	var handlers, upstreams []object
	if f.tls != "" {
		handlers = append(handlers, object{"handler": "tls", "automate": []string{f.tls}})
	}
	for _, address := range f.to {
		upstreams = append(upstreams, object{"dial": []string{address}})
	}
	handlers = append(handlers, object{"handler": "proxy", "upstreams": upstreams})
	server := object{"listen": f.from, "log": f.log, "routes": []object{{"name": "default", "handle": handlers}}}
	return &caddy.Config{
		Admin:   &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}},
		AppsRaw: caddy.ModuleMap{"ioloop": caddyconfig.JSON(object{"servers": object{"proxy": server}}, nil)},
	}
}
