package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "ioloop",
		Short: "Shows and manages ioloop's connections and upstreams",
		CobraFunc: func(cmd *cobra.Command) {
			cmd.Args = cobra.NoArgs // so that a mistyped command is an error
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
			cmd.AddCommand(topCommand(), banCommand(), unbanCommand(), bansCommand(), versionCommand(), upgradeCommand(), takeOverCommand())
			cmd.AddCommand(traceCommand(), explainCommand(), proxyCommand())
			cmd.AddCommand(
				statusCommand(), connectionsCommand(), closeCommand(), purgeCommand(), dialCommand(),
				drainCommand(), readyCommand(), weightCommand(),
			)
		},
	})
}

// oneArg is cobra.ExactArgs(1) with an error that says what is wanted.
func oneArg(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("this takes one argument, not %d; write %s", len(args), cmd.UseLine())
	}
	return nil
}

// filterFlags gives cmd a flag for each filter, and returns the function that makes a query of them.
func filterFlags(cmd *cobra.Command) func() url.Values {
	values := map[string]*string{}
	for name, filter := range filters {
		values[name] = cmd.Flags().String(strings.ReplaceAll(name, "_", "-"), "", filter.help)
	}
	return func() url.Values {
		query := url.Values{}
		for name, value := range values {
			if cmd.Flags().Changed(strings.ReplaceAll(name, "_", "-")) { // an empty value must not widen a close
				query.Set(name, *value)
			}
		}
		return query
	}
}

func connectionsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "connections", Short: "Lists open connections, oldest first", Args: cobra.NoArgs}
	limit := cmd.Flags().Uint("limit", defaultLimit, "How many to list; 0 for all")
	order := cmd.Flags().String("sort", "age", "The order: age or bytes")
	filtersGiven := filterFlags(cmd)
	return apiCommand(cmd, func(c *client, _ []string) error {
		query := filtersGiven()
		query.Set("limit", fmt.Sprint(*limit))
		query.Set("sort", *order)
		return show(c, http.MethodGet, connectionsPath+"?"+query.Encode(), nil, openScreen().connections)
	})
}

func (s screen) connections(list connectionList) string {
	if list.Matched == 0 {
		return "No connections.\n"
	}
	t := newTable(">ID", "CLIENT", "SERVER", "SERVER NAME", "UPSTREAM", ">AGE", ">IN", ">OUT", "")
	for _, c := range list.Connections {
		t.add(plain, strconv.FormatUint(c.ID, 10), c.Client, c.Server, orDash(c.ServerName), orDash(c.Upstream),
			duration(c.Age), size(c.BytesIn), size(c.BytesOut), textIf(c.Network == "udp", "udp")+textIf(c.Closing && c.Network != "udp", "closing"))
	}
	hidden := t.fit(s.width, "SERVER", "UPSTREAM", "SERVER NAME")
	lines := t.lines()
	if len(hidden) > 0 {
		lines = append(lines, line{text: "No room for " + strings.Join(hidden, ", ") + "; a pipe or --json gets every column"})
	}
	if len(list.Connections) < list.Matched {
		lines = append(lines, line{text: fmt.Sprintf("%s of %s; --limit 0 lists all", count(len(list.Connections)), count(list.Matched))})
	}
	return s.unclipped().render(lines)
}

func closeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "close [<id>]", Short: "Resets one connection, or all that the flags choose"}
	filtersGiven := filterFlags(cmd)
	return apiCommand(cmd, func(c *client, args []string) error {
		switch query := filtersGiven(); {
		case len(args) == 0 && len(query) > 0:
			return show(c, http.MethodDelete, connectionsPath+"?"+query.Encode(), nil, func(answer closedMany) string {
				return fmt.Sprintf("Closed %s.\n", plural(answer.Closed, "connection"))
			})
		case len(args) != 1 || len(query) > 0:
			return errors.New("this takes either one id or some filters; write close 17, or for example close --client 192.0.2.0/24")
		}
		if _, err := strconv.ParseUint(args[0], 10, 64); err != nil {
			return notAnID(args[0])
		}
		return show(c, http.MethodDelete, connectionsPath+"/"+args[0], nil, func(answer closed) string {
			return fmt.Sprintf("Closed connection %d.\n", answer.ID)
		})
	})
}

func purgeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "purge", Short: "Empties the lookup caches", Args: cobra.NoArgs}
	return apiCommand(cmd, func(c *client, _ []string) error {
		return show(c, http.MethodDelete, lookupsPath, nil, func(answer purged) string {
			return fmt.Sprintf("Purged %s.\n", plural(answer.Answers, "answer"))
		})
	})
}
