package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/layer4"
)

// A client is a command's way to the admin API.
type client struct {
	address, config, adapter string
	json                     bool
}

// apiCommand gives cmd the flags that find the admin endpoint, as those of `caddy reload` do.
func apiCommand(cmd *cobra.Command, run func(c *client, args []string) error) *cobra.Command {
	c := new(client)
	cmd.Flags().Func("address", "The `address` of the admin endpoint, if not the config's", c.setAddress)
	cmd.Flags().StringVarP(&c.config, "config", "c", "", "Config file that names the admin endpoint")
	cmd.Flags().StringVarP(&c.adapter, "adapter", "a", "", "Name of the config's adapter")
	cmd.Flags().BoolVar(&c.json, "json", false, "Print the admin API's JSON")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := c.findEndpoint(); err != nil {
			return fmt.Errorf("%w; or name the admin endpoint with --address", err)
		}
		return run(c, args)
	}
	return cmd
}

// setAddress refuses a second address, which the command would seem to reach and would not.
func (c *client) setAddress(address string) error {
	if c.address != "" {
		return errors.New("a command goes to one instance; run it for each, or give them a cluster in their ioloop block")
	}
	c.address = address
	return nil
}

func (c *client) findEndpoint() error {
	if c.address != "" {
		return nil
	}
	caddy.BufferedLog() // and never flushed: what the adapter has to say is not what was asked
	config, file, _, err := caddycmd.LoadConfig(c.config, c.adapter)
	if err == nil {
		c.address, err = caddycmd.DetermineAdminAPIAddress("", config, file, c.adapter)
	}
	return err
}

// request returns the answer's JSON. The body, unless it is nil, is sent as JSON.
func (c *client) request(method, path string, body any) ([]byte, error) {
	var content io.Reader
	if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(encoded)
	}
	// Each request has a transport of its own, which would keep its connection for ever.
	response, err := caddycmd.AdminAPIRequest(c.address, method, path, http.Header{"Connection": {"close"}}, content)
	if err != nil {
		return nil, c.explain(err.Error())
	}
	defer response.Body.Close()
	if warning := response.Header.Get(warningHeader); warning != "" {
		fmt.Fprintln(os.Stderr, "Warning:", layer4.Printable(warning))
	}
	return io.ReadAll(response.Body)
}

// explain works on the text, because that is all that Caddy keeps of an error.
func (c *client) explain(problem string) error {
	var refused caddy.APIError
	switch _, body, _ := strings.Cut(problem, "{"); {
	case json.Unmarshal([]byte("{"+body), &refused) == nil && refused.Message != "":
		return errors.New(layer4.Printable(refused.Message))
	case strings.Contains(problem, "HTTP 404"):
		return fmt.Errorf("the Caddy at %s was built without ioloop", c.address)
	}
	return fmt.Errorf("cannot ask the admin endpoint at %s (%s); check that Caddy is running, or name its endpoint with --address or --config",
		c.address, layer4.Printable(problem))
}

// show makes a request and prints the answer, as JSON or as render has it.
func show[T any](c *client, method, path string, body any, render func(T) string) error {
	encoded, err := c.request(method, path, body)
	if err != nil {
		return err
	}
	if !c.json {
		var answer T
		if err := json.Unmarshal(encoded, &answer); err != nil {
			return err
		}
		encoded = []byte(render(answer))
	}
	_, err = os.Stdout.Write(encoded)
	return err
}
