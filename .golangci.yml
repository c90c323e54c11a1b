version: "2"

run:
  build-tags: [interop]

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/caddy-ioloop/ioloop]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - godox
    - intrange
    - misspell
    - modernize
    - nolintlint
    - predeclared
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    gocyclo:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true

    # Imports point one way: admin, layer4/app, internal/server, handlers, layer4/upstream, layer4, eventloop.
    depguard:
      rules:
        eventloop:
          files: ["**/eventloop/**"]
          deny:
            - { pkg: github.com/caddyserver, desc: eventloop is a library that knows nothing of Caddy }
            - { pkg: go.uber.org/zap, desc: eventloop is a library that knows nothing of Caddy }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/server, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/handlers, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }
        layer4-root:
          files: ["**/layer4/*.go", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/upstream, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/matchers, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/httpservice, desc: imports point downwards }
        layer4:
          files: ["**/layer4/**", "!**/layer4/app/*", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/internal/server, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/app, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/handlers, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }
        handlers:
          files: ["**/handlers/**", "!$test"]
          deny:
            - { pkg: golang.org/x/sys, desc: system calls belong in eventloop/internal/sys }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/server, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/app, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }
        process:
          files: ["**/internal/server/*", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/app, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/handlers, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }
        app:
          files: ["**/layer4/app/*", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/handlers, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }

  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests write to peers that are meant to go away.
      - path: _test\.go$
        linters: [errcheck]
