MODULE        := github.com/caddy-ioloop/ioloop
# The Caddy that is built. go.mod names the oldest that works, which `make test` uses.
CADDY_VERSION := v2.11.9
LINT_VERSION  := v2.15.0
LINT          := $(CURDIR)/bin/lint-$(LINT_VERSION)/golangci-lint

MODULES := . $(patsubst %/go.mod,%,$(wildcard tests/*/go.mod examples/*/go.mod))
SOURCES := go.mod go.sum $(shell find . -name '*.go' ! -name '*_test.go' ! -path './tests/*' ! -path './examples/*') $(addprefix admin/page/page.,html css js)

# The race detector needs cgo, which Go turns on where it finds a C compiler.
RACE = $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)

# Most tests wait more than they compute, so each package runs four at a time even on two cores. Vet has a step of its own in CI.
GO_TEST := GORACE=atexit_sleep_ms=0 go test -vet off -parallel 4 -timeout 30m

in_each_module = for module in $(MODULES); do (cd $$module && $(1)) || exit; done

.PHONY: run build dist test test-interop test-slow soak lint cross bench clean

run: bin/caddy
	bin/caddy run --config Caddyfile.example

build: bin/caddy

bin/caddy: $(SOURCES)
	go tool xcaddy build $(CADDY_VERSION) --with $(MODULE)@v0.0.0=. --output $@

# Archives for each of ARCHS, with their checksums, in bin/dist.
VERSION ?= $(shell git describe --tags --always --dirty)
ARCHS   ?= amd64 arm64
DIST    ?= bin/dist
dist:
	rm -rf $(DIST) && mkdir -p $(DIST)
	xcaddy=$$(go tool -n xcaddy); for arch in $(ARCHS); do \
		name=caddy-ioloop-$(VERSION)-linux-$$arch; mkdir $(DIST)/$$name && \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch \
		XCADDY_GO_BUILD_FLAGS="-trimpath -tags nobadger,nomysql,nopgx -ldflags '-s -w -X $(MODULE)/admin/internal/version.stamped=$(VERSION)'" \
		$$xcaddy build $(CADDY_VERSION) --with $(MODULE)@v0.0.0=. --output $(DIST)/$$name/caddy && \
		cp Caddyfile.example LICENSE packaging/caddy.service packaging/alerts.yml $(DIST)/$$name && \
		tar -C $(DIST) --owner 0 --group 0 --mode a+rX -czf $(DIST)/$$name.tar.gz $$name && rm -r $(DIST)/$$name || exit; \
	done
	cd $(DIST) && sha256sum *.tar.gz >SHA256SUMS

# One package more than there are cores fills the time that the others wait.
test:
	$(call in_each_module,$(GO_TEST) -p $$(($$(getconf _NPROCESSORS_ONLN) + 1)) $(RACE) $(ARGS) ./...)

# Every end-to-end test, and those that need outside programs, against the binary that users run.
test-interop: bin/caddy
	IOLOOP_CADDY=$(CURDIR)/bin/caddy $(GO_TEST) -tags interop -count 1 $(ARGS) ./...

# The same, and the tests that wait out a real default, such as a minute's pause.
test-slow: bin/caddy
	IOLOOP_CADDY=$(CURDIR)/bin/caddy $(GO_TEST) -tags interop,slow -count 1 $(ARGS) ./...

# Streams under reloads and faults. `make soak RACE=` leaves out the race detector, and so runs many more.
DURATION ?= 20m
SEED     ?= $(shell date +%s)
soak:
	SOAK_DURATION=$(DURATION) SOAK_SEED=$(SEED) go test $(RACE) -v -count 1 -timeout 0 -run '^TestSoak' ./tests/soak

lint: $(LINT)
	$(call in_each_module,$(LINT) run --allow-serial-runners ./...)

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# The plugin runs on Linux alone, but a build that includes it must not break elsewhere. Optimizing would only take time.
cross:
	GOOS=darwin go build -gcflags 'all=-N -l' $$(go list ./... | grep -v /tests)
	GOOS=windows go build -gcflags 'all=-N -l' $$(go list ./... | grep -v /tests)

bench: bin/caddy
	cd tests/bench && go run . $(ARGS)

clean:
	rm -rf bin
