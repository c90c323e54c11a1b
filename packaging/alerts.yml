# Prometheus alert rules for ioloop. Name this file under rule_files, and scrape Caddy's /metrics.
groups:
  - name: ioloop
    rules:
      - alert: IoloopPoolHasNoUpstream
        expr: caddy_ioloop_upstreams_available == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ if $labels.pool }}Pool {{ $labels.pool }}{{ else }}Route {{ $labels.route }} of {{ $labels.server }}{{ end }}
            has no upstream for its clients.

      - alert: IoloopUpstreamUnhealthy
        expr: caddy_ioloop_upstream_healthy == 0 unless caddy_ioloop_upstream_draining == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Upstream {{ $labels.upstream }} is down or failing. caddy ioloop status says why.

      - alert: IoloopClientsWaiting
        expr: caddy_ioloop_upstream_waiting > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Clients of {{ if $labels.pool }}pool {{ $labels.pool }}{{ else }}route {{ $labels.route }} of {{ $labels.server }}{{ end }}
            wait for an upstream.

      - alert: IoloopClientsFailing
        expr: |
          sum without (cause) (rate(caddy_ioloop_closes_total{cause=~"upstream_unavailable|panic"}[5m]))
            / rate(caddy_ioloop_connections_total[5m]) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5 % of the clients of {{ $labels.server }} fail.

      - alert: IoloopClientsOverLimit
        expr: rate(caddy_ioloop_closes_total{cause="over_limit"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A limit of {{ $labels.server }} refuses clients. caddy ioloop top shows whom.

      - alert: IoloopLoopStuck
        expr: caddy_ioloop_loop_lag_seconds >= 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Loop {{ $labels.loop }} does not serve its connections. The log has its stack.

      - alert: IoloopLoopSaturated
        expr: rate(caddy_ioloop_loop_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Loop {{ $labels.loop }} is busy over 90 % of the time.

      - alert: IoloopSocketBuffersFull
        expr: rate(caddy_ioloop_datagrams_dropped_total{reason=~"receive_buffer|send_buffer"}[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The kernel drops datagrams of {{ $labels.server }}. The log says which sysctl to raise.

      - alert: IoloopLogEntriesDropped
        expr: increase(caddy_ioloop_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A log cannot keep up, or cannot be written.
