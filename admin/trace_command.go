package admin

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

func traceCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "trace", Short: "Prints the way of each new connection through the routes, as it happens", Args: cobra.NoArgs}
	limit := cmd.Flags().Uint("limit", 0, "Stop once so many have closed; 0 for never")
	values := map[string]*string{}
	for _, name := range traceFilters {
		values[name] = cmd.Flags().String(strings.ReplaceAll(name, "_", "-"), "", filters[name].help)
	}
	return apiCommand(cmd, func(c *client, _ []string) error {
		query := url.Values{"limit": {fmt.Sprint(*limit)}}
		for name, value := range values {
			if *value != "" {
				query.Set(name, *value)
			}
		}
		response, err := caddycmd.AdminAPIRequest(c.address, http.MethodGet, tracePath+"?"+query.Encode(), nil, nil)
		if err != nil {
			return c.explain(err.Error())
		}
		defer response.Body.Close()
		fmt.Fprintln(os.Stderr, "Watching new connections. Ctrl-C stops.")
		return printTrace(response.Body, c.json)
	})
}

func printTrace(answer io.Reader, asJSON bool) error {
	in, out := bufio.NewReader(answer), bufio.NewWriter(os.Stdout)
	defer out.Flush()
	for {
		encoded, err := in.ReadBytes('\n')
		if err != nil {
			return errors.New("the trace has ended, because Caddy has stopped or its connection was cut")
		}
		var entry traceEntry
		if err := json.Unmarshal(encoded, &entry); err != nil {
			return err
		}
		if !asJSON {
			encoded = []byte(entry.render())
		}
		_, _ = out.Write(encoded) // Flush has its error
		switch {
		case entry.End == "limit":
			return out.Flush()
		case entry.End != "":
			return errors.New("the trace has ended, because an upgrade is replacing the process; run it again")
		case in.Buffered() == 0:
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
}

func (e traceEntry) render() string {
	switch {
	case e.Lost > 0:
		return fmt.Sprintf("Lost %s that came faster than this could take them; narrow the trace with its flags.\n", plural(int(e.Lost), "line"))
	case e.End != "":
		return ""
	}
	id := "-" // of a peer that was refused on arrival
	if e.ID > 0 {
		id = strconv.FormatUint(e.ID, 10)
	}
	return fmt.Sprintf("%6s %9.3fs  %s\n", id, e.Age, e.Text)
}
