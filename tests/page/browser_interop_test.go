//go:build linux && interop

package page_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-ioloop/ioloop/tests/internal/harness"
)

const wide, narrow = 1280, 390

func TestPageInChromium(t *testing.T) {
	t.Parallel()
	harness.InOwnNetwork(t, func() { // where the browser can reach nothing else
		b := startBrowser(t)
		for name, test := range map[string]func(*testing.T, *browser){
			"a selection stays and the page goes on":            selectionStays,
			"a selection stays in rows that change and move":    selectionStaysInChangingRows,
			"focus stays on a problem that moves up":            focusStaysOnAMovingProblem,
			"focus and place stay":                              focusAndPlaceStay,
			"a failed refresh shows its cause and the data age": failureIsInView,
			"a filter is kept in the URL and through refreshes": filterIsKept,
			"a phone shows everything":                          phoneShowsEverything,
		} {
			t.Run(name, func(t *testing.T) { test(t, b) })
		}
	})
}

func selectionStays(t *testing.T, b *browser) {
	stays, dies := harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo)
	s := start(t, "%s {\nproxy %s %s {\nhealth_interval 100ms\n}\n}", harness.FreeAddr(t), stays.Addr, dies.Addr)
	p := b.open(t, s.url, wide)
	p.await(`$("h1").textContent == "All is well"`)
	p.expect(`$("details").open`, false)
	p.click(`$(".routes a")`)
	p.await(`rowOf("` + dies.Addr + `") != null`)
	p.run(`getSelection().selectAllChildren(rowOf("` + dies.Addr + `").querySelector(".address"))`)

	dies.Close()
	p.await(`$("h1").textContent == "1 problem" && document.title.startsWith("(!) 1 problem")`)
	p.expect(`rowOf("`+dies.Addr+`").querySelector(".state").textContent`, "down")
	p.expect(`getSelection().toString()`, dies.Addr)

	s.Stop()
	p.await(`inView($("#stale"))`)
	p.expect(`getSelection().toString()`, dies.Addr)
}

func selectionStaysInChangingRows(t *testing.T, b *browser) {
	address := harness.FreeAddr(t)
	s := start(t, "%s {\nreverse_echo\n}", address)
	connect := func(client string, n int) {
		for range n {
			dialFrom(t, client, address)
		}
	}
	connect("127.0.0.2", 2)
	connect("127.0.0.3", 1)
	p := b.open(t, s.url, wide)
	p.await(`rowOf("127.0.0.3")?.rowIndex == 2`)
	p.run(`{ const cells = rowOf("127.0.0.3").cells; getSelection().setBaseAndExtent(cells[0].firstChild.firstChild, 0, cells[3].firstChild, 1) }`)

	connect("127.0.0.3", 11)
	p.await(`rowOf("127.0.0.3").rowIndex == 1 && rowOf("127.0.0.3").cells[3].textContent == "12"`)
	p.expect(`getSelection().toString().split(/\s+/).join(" ")`, "127.0.0.3 "+address+" 12")
}

func focusStaysOnAMovingProblem(t *testing.T, b *browser) {
	const pool = "pool %s %s %s {\nhealth_interval 100ms\n}\n"
	stays, dies, dead := harness.Listen(t, harness.Echo), harness.Listen(t, harness.Echo), harness.FreeAddr(t)
	s := start(t, pool+pool+"%s", "a", stays.Addr, dead, "b", dies.Addr, dead, manyPools(1, 1))
	p := b.open(t, s.url, wide)
	p.await(`$("#problems li:nth-child(2).warning a")?.textContent == "Pool b"`)
	p.run(`$("#problems li:nth-child(2) a").focus()`)
	dies.Close()
	p.await(`$("#problems a").textContent == "Pool b"`)
	p.expect(`document.activeElement == $("#problems a")`, true)
}

func focusAndPlaceStay(t *testing.T, b *browser) {
	dies := harness.Listen(t, harness.Echo)
	s := start(t, "pool a %s {\nhealth_interval 100ms\n}\n%s", dies.Addr, manyPools(40, 3))
	p := b.open(t, s.url, wide)
	p.run(`window.pool = document.querySelectorAll("details")[25]`)
	p.click(`pool.querySelector("summary")`)
	p.await(`pool.querySelector("td") != null`)
	p.run(`window.cell = pool.querySelector("td"); window.place = Math.round(cell.getBoundingClientRect().top)`)

	dies.Close() // which adds a problem, and unfolds a pool, both above the screen
	p.await(`$("details").open`)
	p.awaitRefresh()
	p.expect(`document.activeElement == pool.querySelector("summary") && pool.open && cell.isConnected`, true)
	p.expect(`Math.abs(cell.getBoundingClientRect().top - place) <= 1`, true)
	p.expect(`inView($("#brand .pill")) && $("#brand .pill").textContent`, "1 problem")

	p.click(`$("summary")`)
	p.awaitRefresh()
	p.expect(`$("details").open`, false)
}

func failureIsInView(t *testing.T, b *browser) {
	s := start(t, "%s", manyPools(40, 1))
	p := b.open(t, s.url, wide)
	p.run(`scrollTo(0, document.body.scrollHeight)`)
	expectWarning := func(cause string) {
		t.Helper()
		p.await(fmt.Sprintf(`inView($("#stale")) && /^%s.* is \d+ s old/.test($("#stale").textContent) && /^\(!\) \d+ s old: %[1]s/.test(document.title)`, cause))
		p.expect(`scrollY > 500 && !inView($("#brand .pill"))`, true)
	}

	s.Reload(harness.Appf("") + site(s.address, "ioloop_status {\nallow 192.0.2.0/24\n}"))
	expectWarning(`Access is refused \(403\)`)
	s.Reload(harness.Appf("") + site(s.address, "respond hello"))
	expectWarning("This address no longer has the status page")
	s.Reload(harness.Appf("%s", manyPools(40, 1)) + site(s.address, "ioloop_status"))
	p.await(`$("#stale").hidden && document.title.startsWith("All is well")`)

	s.Signal(syscall.SIGSTOP)
	expectWarning("Caddy has not answered within 4 s")
	s.Signal(syscall.SIGCONT)
	s.Stop()
	expectWarning("Caddy cannot be reached")
}

func filterIsKept(t *testing.T, b *browser) {
	s := start(t, "%s", manyPools(200, 10))
	p := b.open(t, s.url+"?all", wide)
	p.expect(`document.querySelectorAll("details").length`, 200.0)
	p.expect(`document.body.scrollHeight < 12000`, true)

	for _, key := range "/127.1.77.3:" {
		p.press(string(key))
	}
	const found = `document.querySelectorAll("details").length == 1 && document.querySelectorAll(".members tbody tr").length == 1 && inView(rowOf("127.1.77.3:1"))`
	p.await(found)
	p.run(`$("#filter").setSelectionRange(2, 5)`)
	s.Operate("drain", "127.1.77.3:1")
	p.await(`rowOf("127.1.77.3:1").textContent.includes("draining")`)
	p.expect(`[document.activeElement.id, $("#filter").value, $("#filter").selectionStart, $("#filter").selectionEnd].join()`, "filter,127.1.77.3:,2,5")
	p.expect(`new URL(location).searchParams.get("q")`, "127.1.77.3:")

	p.visit(p.run(`location.href`).(string))
	p.expect(found, true)
	p.expect(`$("#filter").value`, "127.1.77.3:")
}

func phoneShowsEverything(t *testing.T, b *browser) {
	rude := harness.Listen(t, harness.Greet(hostileAnswer+strings.Repeat("x", 200)))
	s := start(t, `%s {
		name Zürich
		proxy %s {
			health_expect ^OK
			health_timeout 100ms
		}
	}
	udp/%[1]s {
		proxy udp/%[3]s {
			health_send ping
			health_expect pong
		}
	}`, harness.FreeAddr(t), rude.Addr, harness.FreeAddr(t))
	s.Operate("ban", "2001:db8:1234:5678:9abc:def0:1234:5678")
	p := b.open(t, s.url, narrow)
	p.await(`["<img src=x", "connection refused", "Zürich"].every((text) => $("#pools").innerText.includes(text))`)
	p.expect(`$("img")`, nil)
	p.expect(`$("#brand .pill").getBoundingClientRect().right <= $("#filter").getBoundingClientRect().left`, true)
	p.expect(`document.documentElement.scrollWidth <= innerWidth`, true)
	p.expect(`[...document.querySelectorAll("main *")].filter((e) => e.getBoundingClientRect().right > (e.parentElement.closest(".card") ?? document.body).getBoundingClientRect().right + 1).length`, 0.0)
	p.expect(`rowOf("`+rude.Addr+`").querySelector("[data-label=Open]").checkVisibility()`, true)
}
