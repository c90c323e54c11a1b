version: "2"

run:
  build-tags: [interop, slow]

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

    # Imports point one way, down the table in docs/architecture.md. Each rule lists the packages of some layers, and what is above them.
    depguard:
      rules:
        below-admin:
          files: ["**/{eventloop,handlers,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/admin, desc: imports point downwards }
        below-app:
          files: ["**/{eventloop,handlers,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,layer4/app,internal/explain}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/app, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/explain, desc: imports point downwards }
        below-upgrade:
          files: ["**/{eventloop,handlers,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,layer4/app,internal/explain,internal/upgrade}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/internal/upgrade, desc: imports point downwards }
        below-sharedport:
          files: ["**/{eventloop,handlers,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,layer4/app,internal/explain,internal/upgrade,internal/sharedport}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/internal/sharedport, desc: imports point downwards }
        below-server:
          files: ["**/{eventloop,handlers,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,layer4/app,internal/explain,internal/upgrade,internal/sharedport,internal/server}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/internal/server$, desc: imports point downwards }
        below-observe:
          files: ["**/{eventloop,handlers,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,layer4/app,internal/explain,internal/upgrade,internal/sharedport,internal/server,internal/observe}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/internal/tracing, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/observe, desc: imports point downwards }
        host:
          files: ["**/{eventloop,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,handlers,internal/explain}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/handlers, desc: imports point downwards }
        below-upstream-modules:
          files: ["**/{eventloop,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,handlers,layer4/app}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/upstream/checks, desc: a pool knows its modules only by their interfaces }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/upstream/policies, desc: a pool knows its modules only by their interfaces }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/upstream/sources, desc: a pool knows its modules only by their interfaces }
        below-pool:
          files: ["**/layer4/upstream/**", "!$test", "!**/layer4/upstream/pool/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/upstream/pool, desc: imports point downwards }
        below-upstream:
          files: ["**/{eventloop,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,handlers,layer4/app,layer4/upstream,internal/explain}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/upstream, desc: imports point downwards }
        below-dial:
          files: ["**/{eventloop,internal,layer4}/**", "!$test", "!**/tests/**", "!**/{admin,handlers,layer4/app,layer4/upstream,layer4/httpservice,internal/explain}/**"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/dial, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/httpservice, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/matchers, desc: imports point downwards }
        layer4:
          files: ["**/layer4/*.go", "**/layer4/{directive,trace}/*.go", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/internal/names, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/state, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/limits, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/resume, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/netaddr, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/preamble, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/split, desc: imports point downwards }
        eventloop:
          files: ["**/eventloop/**", "**/internal/{clock,loophost,resolve,servername,tlswire}/**", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/root, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/internal/handover, desc: imports point downwards }
            - { pkg: github.com/caddyserver, desc: eventloop is a library that knows nothing of Caddy }
            - { pkg: go.uber.org/zap, desc: eventloop is a library that knows nothing of Caddy }
        foundations:
          files: ["**/internal/{caddycompat,handover,iprange,loglimit,resolve,root,sockfd,state}/**", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/layer4, desc: imports point downwards }
            - { pkg: github.com/caddy-ioloop/ioloop/eventloop, desc: imports point downwards }
        handlers:
          files: ["**/handlers/**", "!$test"]
          deny:
            - { pkg: golang.org/x/sys, desc: system calls belong in eventloop/internal/sys }
        policies:
          files: ["**/layer4/upstream/policies/**", "!$test"]
          deny:
            - { pkg: github.com/caddy-ioloop/ioloop/eventloop, desc: a policy does no I/O }
            - { pkg: github.com/caddy-ioloop/ioloop/layer4/dial, desc: a policy does no I/O }

  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests write to peers that are meant to go away.
      - path: _test\.go$
        linters: [errcheck]
