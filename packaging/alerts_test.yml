# For promtool test rules. Beside each series in trouble is one that must raise no alert.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'caddy_ioloop_upstreams_available{server=":5432",route="default"}', values: 1 0x20}
      - {series: 'caddy_ioloop_upstreams_available{server=":5433",route="default"}', values: 1x21}
      - {series: 'caddy_ioloop_upstreams_available{pool="ftp"}', values: 1 0x20}
      - {series: 'caddy_ioloop_upstream_waiting{pool="ftp"}', values: 3x21}
      - {series: 'caddy_ioloop_upstream_healthy{upstream="a:1"}', values: 1 0x20}
      - {series: 'caddy_ioloop_upstream_draining{upstream="a:1"}', values: 0x21}
      - {series: 'caddy_ioloop_upstream_healthy{upstream="drained:1"}', values: 0x21}
      - {series: 'caddy_ioloop_upstream_draining{upstream="drained:1"}', values: 1x21}
      - {series: 'caddy_ioloop_upstream_waiting{server=":5432",route="default"}', values: 3x21}
      - {series: 'caddy_ioloop_upstream_waiting{server=":5433",route="default"}', values: 0x21}
      - {series: 'caddy_ioloop_connections_total{server=":5432"}', values: 0+1000x21}
      - {series: 'caddy_ioloop_closes_total{server=":5432",cause="upstream_unavailable"}', values: 0+100x21}
      - {series: 'caddy_ioloop_closes_total{server=":5432",cause="over_limit"}', values: 0+100x21}
      - {series: 'caddy_ioloop_connections_total{server=":5433"}', values: 0+1000x21}
      - {series: 'caddy_ioloop_closes_total{server=":5433",cause="upstream_unavailable"}', values: 0+10x21}
      - {series: 'caddy_ioloop_closes_total{server=":5433",cause="done"}', values: 0+990x21}
      - {series: 'caddy_ioloop_loop_lag_seconds{loop="0"}', values: 0.001x21}
      - {series: 'caddy_ioloop_loop_lag_seconds{loop="1"}', values: 2x21}
      - {series: 'caddy_ioloop_loop_busy_seconds_total{loop="0"}', values: 0+59x21}
      - {series: 'caddy_ioloop_loop_busy_seconds_total{loop="1"}', values: 0+30x21}
      - {series: 'caddy_ioloop_datagrams_dropped_total{server="udp/:53",reason="receive_buffer"}', values: 0+600x21}
      - {series: 'caddy_ioloop_datagrams_dropped_total{server="udp/:53",reason="throttled"}', values: 0+600x21}
      - {series: 'caddy_ioloop_log_dropped_total', values: 0x15 5x6}
    alert_rule_test:
      - {eval_time: 1m, alertname: IoloopPoolHasNoUpstream}
      - {eval_time: 10m, alertname: IoloopLogEntriesDropped}
      - eval_time: 20m
        alertname: IoloopPoolHasNoUpstream
        exp_alerts:
          - exp_labels: {severity: critical, server: ":5432", route: default}
            exp_annotations: {summary: "Route default of :5432 has no upstream for its clients."}
          - exp_labels: {severity: critical, pool: ftp}
            exp_annotations: {summary: "Pool ftp has no upstream for its clients."}
      - eval_time: 20m
        alertname: IoloopUpstreamUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, upstream: "a:1"}
            exp_annotations: {summary: "Upstream a:1 is down or failing. caddy ioloop status says why."}
      - eval_time: 20m
        alertname: IoloopClientsWaiting
        exp_alerts:
          - exp_labels: {severity: warning, server: ":5432", route: default}
            exp_annotations: {summary: "Clients of route default of :5432 wait for an upstream."}
          - exp_labels: {severity: warning, pool: ftp}
            exp_annotations: {summary: "Clients of pool ftp wait for an upstream."}
      - eval_time: 20m
        alertname: IoloopClientsFailing
        exp_alerts:
          - exp_labels: {severity: critical, server: ":5432"}
            exp_annotations: {summary: "Over 5 % of the clients of :5432 fail."}
      - eval_time: 20m
        alertname: IoloopClientsOverLimit
        exp_alerts:
          - exp_labels: {severity: warning, server: ":5432", cause: "over_limit"}
            exp_annotations: {summary: "A limit of :5432 refuses clients. caddy ioloop top shows whom."}
      - eval_time: 20m
        alertname: IoloopLoopStuck
        exp_alerts:
          - exp_labels: {severity: critical, loop: "1"}
            exp_annotations: {summary: "Loop 1 does not serve its connections. The log has its stack."}
      - eval_time: 20m
        alertname: IoloopLoopSaturated
        exp_alerts:
          - exp_labels: {severity: warning, loop: "0"}
            exp_annotations: {summary: "Loop 0 is busy over 90 % of the time."}
      - eval_time: 20m
        alertname: IoloopSocketBuffersFull
        exp_alerts:
          - exp_labels: {severity: warning, server: "udp/:53", reason: "receive_buffer"}
            exp_annotations: {summary: "The kernel drops datagrams of udp/:53. The log says which sysctl to raise."}
      - eval_time: 20m
        alertname: IoloopLogEntriesDropped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A log cannot keep up, or cannot be written."}
