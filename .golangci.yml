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

    # The layers: module.go, then admin, then handlers, then layer4, then eventloop. Imports point downwards only.
    depguard:
      rules:
        eventloop:
          files: ["**/eventloop/**"]
          deny:
            - { pkg: github.com/caddyserver, desc: eventloop is a library that knows nothing of Caddy }
            - { pkg: go.uber.org/zap, desc: eventloop is a library that knows nothing of Caddy }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/handlers, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }
        layer4:
          files: ["**/layer4/**", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/handlers, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }
        handlers:
          files: ["**/handlers/**", "!$test"]
          deny:
            - { pkg: golang.org/x/sys, desc: system calls belong in eventloop/internal/sys }
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }

  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests write to peers that are meant to go away.
      - path: _test\.go$
        linters: [errcheck]
