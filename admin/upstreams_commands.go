package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/admin/internal/orders"
	"github.com/caddy-ioloop/ioloop/layer4"
	"github.com/caddy-ioloop/ioloop/layer4/directive"
)

// orderFlags adds --pool, and perhaps --for. It returns the function that reads them.
func orderFlags(cmd *cobra.Command, lasts bool) func(address string) (upstreamOrder, error) {
	pool, length := cmd.Flags().String("pool", "", "Only in this declared pool"), new(string)
	if lasts {
		length = cmd.Flags().String("for", "", "Undo it after this long")
	}
	return func(address string) (upstreamOrder, error) {
		order := upstreamOrder{Address: address, Pool: *pool}
		if cmd.Flags().Changed("pool") && *pool == "" { // as from a variable that a script has not set
			return order, errors.New("--pool is empty; name a pool, or leave it out for every pool")
		}
		if !cmd.Flags().Changed("for") {
			return order, nil
		}
		var ok bool
		order.For, ok = directive.ParseDuration(*length)
		if !ok {
			return order, fmt.Errorf("--for %q is not a duration above 0; write for example --for 10m", *length)
		}
		return order, nil
	}
}

func readyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ready <upstream>", Short: "Lets a drained upstream have connections again", Args: oneArg}
	orderFor := orderFlags(cmd, false)
	return apiCommand(cmd, func(c *client, args []string) error {
		order, err := orderFor(args[0])
		if err != nil {
			return err
		}
		return show(c, http.MethodPost, readyPath, order, order.describeDrain)
	})
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drain <upstream>", Short: "Stops new connections to an upstream, until ready", Args: oneArg}
	orderFor := orderFlags(cmd, true)
	wait := cmd.Flags().Bool("wait", false, "Return when its connections have gone")
	timeout := cmd.Flags().Duration("timeout", 0, "With --wait, fail after this long")
	return apiCommand(cmd, func(c *client, args []string) error {
		order, err := orderFor(args[0])
		switch {
		case err != nil:
			return err
		case cmd.Flags().Changed("timeout") && (!*wait || *timeout <= 0):
			return fmt.Errorf("--timeout bounds --wait; write for example drain %s --wait --timeout 5m", args[0])
		case *wait:
			return drainAndWait(c, order, *timeout)
		}
		return show(c, http.MethodPost, drainPath, order, order.describeDrain)
	})
}

func drainAndWait(c *client, order upstreamOrder, timeout time.Duration) error {
	drain, err := ask[orders.Effect](c, http.MethodPost, drainPath, order)
	if err != nil {
		return err
	}
	if !c.json {
		fmt.Print(order.describeDrain(drain))
	}
	drain.Status, err = awaitDrain(c, drain.Status, order.Pool, timeout)
	if err != nil {
		return err
	}
	if c.json {
		encoded, _ := json.Marshal(drain) // which came from JSON
		_, err = os.Stdout.Write(append(asciiJSON(encoded), '\n'))
	} else {
		_, err = fmt.Printf("%s has no connections left%s.\n", layer4.Printable(drain.Address), order.where())
	}
	return err
}

func ask[T any](c *client, method, path string, body any) (answer T, err error) {
	encoded, err := c.request(method, path, body)
	if err == nil {
		err = json.Unmarshal(encoded, &answer)
	}
	return answer, err
}

func weightCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "weight <upstream> <n>|reset", Short: "Overrides an upstream's weight, with no reload"}
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 2 {
			return errors.New("weight takes an upstream and a number, or reset; write for example weight 10.0.0.1:8080 5")
		}
		return nil
	}
	orderFor := orderFlags(cmd, true)
	return apiCommand(cmd, func(c *client, args []string) error {
		order, err := orderFor(args[0])
		if err != nil {
			return err
		}
		if strings.EqualFold(args[1], "reset") {
			if order.For != 0 {
				return errors.New("--for is for a weight that you set; leave it out with reset")
			}
			return show(c, http.MethodDelete, weightPath, order, order.describeWeight)
		}
		weight, err := strconv.Atoi(args[1])
		if err != nil {
			return fmt.Errorf("%q is not a weight; write a whole number, or reset", args[1])
		}
		order.Weight = &weight
		return show(c, http.MethodPost, weightPath, order, order.describeWeight)
	})
}

func (o upstreamOrder) where() string {
	return textIf(o.Pool != "", " in pool "+layer4.Printable(o.Pool))
}

func (o upstreamOrder) howLong() string {
	return textIf(o.For > 0, " for "+duration(time.Duration(o.For).Seconds()))
}

func (o upstreamOrder) describeDrain(e orders.Effect) string {
	open := plural(e.Connections, "connection")
	return fmt.Sprintf("%s is %s%s%s, with %s open.\n%s", layer4.Printable(e.Address), upstreamState(e.Status), o.where(), o.howLong(), open, sideEffects(e))
}

func (o upstreamOrder) describeWeight(e orders.Effect) string {
	weight := "its configured weight"
	if o.Weight != nil {
		weight = fmt.Sprint("weight ", *o.Weight)
	}
	return fmt.Sprintf("%s has %s%s%s.\n%s", layer4.Printable(e.Address), weight, o.where(), o.howLong(), sideEffects(e))
}

func sideEffects(e orders.Effect) string {
	var text strings.Builder
	for _, place := range e.LastOf {
		fmt.Fprintf(&text, "No other upstream is left for %s: its new clients will now fail.\n", layer4.Printable(place.String()))
	}
	for _, place := range e.IgnoredBy {
		fmt.Fprintf(&text, "That does not apply to %s, whose lb_policy takes no weights.\n", layer4.Printable(place.String()))
	}
	return text.String()
}
