package admin

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/caddy-ioloop/ioloop/admin/internal/version"
)

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Prints this binary's versions of ioloop, Caddy and Go", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "Print them as JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		v := version.Own()
		if *asJSON {
			return json.NewEncoder(os.Stdout).Encode(v)
		}
		_, err := fmt.Printf("ioloop %s\nCaddy  %s\nGo     %s\n", v.Ioloop, v.Caddy, v.Go)
		return err
	}
	return cmd
}
