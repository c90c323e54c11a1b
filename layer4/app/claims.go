package app

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddy-ioloop/ioloop/internal/process"
)

// claims finds addresses that are used twice. Caddy sets SO_REUSEPORT, so the
// kernel would not refuse them: it would split the clients between the two.
type claims map[uint][]claim // by port

type claim struct {
	address process.Address
	user    string
}

func (c claims) add(user string, address process.Address) {
	c[address.StartPort] = append(c[address.StartPort], claim{address, user})
}

func (c claims) check(address process.Address) error {
	for _, other := range c[address.StartPort] {
		if other.address.Overlaps(address) {
			return fmt.Errorf("the address %s is also used by %s", address.String(), other.user)
		}
	}
	return nil
}

// claimsOfCaddy returns the addresses of Caddy's HTTP app and admin endpoint.
func claimsOfCaddy(ctx caddy.Context) (claims, error) {
	admin, err := adminAddress(ctx)
	if err != nil {
		return nil, err
	}
	taken := claims{}
	take := func(user, text string) {
		addresses, _ := process.ParseAddresses(text) // what we cannot listen on cannot be ours as well
		for _, address := range addresses {
			taken.add(user, address)
		}
	}
	take("Caddy's admin endpoint; choose another port", admin)
	if app, err := ctx.AppIfConfigured("http"); err == nil { // Caddy reports that app's errors itself
		for _, server := range app.(*caddyhttp.App).Servers {
			for _, text := range server.Listen {
				take("Caddy's HTTP app; choose another port, or share this one with the ioloop listener wrapper", text)
			}
		}
	}
	return taken, nil
}

// adminAddress uses reflection because Caddy gives modules no way to ask.
func adminAddress(ctx caddy.Context) (address string, err error) {
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("this version of Caddy hides its admin address (%v); build with the version in ioloop's go.mod", failure)
		}
	}()
	admin := reflect.ValueOf(ctx).FieldByName("cfg").Elem().FieldByName("Admin").Elem()
	switch {
	case !admin.IsValid():
		return caddy.DefaultAdminListen, nil
	case admin.FieldByName("Disabled").Bool():
		return "", nil
	}
	return cmp.Or(admin.FieldByName("Listen").String(), caddy.DefaultAdminListen), nil
}
