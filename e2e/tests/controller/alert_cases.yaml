# Cases for `promtool test rules`.
rule_files: [../../../charts/sandyard/files/alerts.yaml]
tests:
  - name: a healthy install raises nothing
    interval: 1m
    input_series:
      - {series: 'sandyard_controller_leader{pod="a"}', values: 1x40}
      - {series: 'sandyard_controller_leader{pod="b"}', values: 0x40}
      - {series: sandyard_ingress_open_connections, values: 0x40}
      - {series: 'sandyard_ingress_requests_total{status="200"}', values: 0+100x40}
      - {series: 'sandyard_ingress_requests_total{status="503"}', values: 0+1x40}
      - {series: 'sandyard_reconcile_errors_total{reason="InvalidSpec"}', values: 0+10x40}
      - {series: 'sandyard_sandbox_time_to_ready_seconds_bucket{le="1"}', values: 0+10x40}
      - {series: 'sandyard_sandbox_time_to_ready_seconds_bucket{le="+Inf"}', values: 0+10x40}
      - {series: 'sandyard_pool_pods{pool_namespace="a", template="off", state="wanted"}', values: 0x40}
      - {series: 'sandyard_pool_pods{pool_namespace="a", template="off", state="ready"}', values: 0x40}
      - {series: 'sandyard_network_policy_unenforced{kind="sandbox"}', values: 0x40}
      - {series: sandyard_sandboxes_failing_to_save, values: 0x40}
      - {series: sandyard_store_writable, values: 1x40}
      - {series: 'sandyard_store_requests_total{outcome="Ok"}', values: 0+100x40}
      - {series: 'sandyard_store_requests_total{outcome="SandboxLimit"}', values: 0+50x40}
      - {series: 'sandyard_store_requests_total{outcome="Damaged"}', values: 1x40}
      - {series: sandyard_store_volume_used_ratio, values: 0.5x40}
      - {series: 'sandyard_store_team_bytes{team_namespace="a", team="red"}', values: 50x40}
      - {series: sandyard_store_team_limit_bytes, values: 100x40}
      - {series: sandyard_store_last_collection_timestamp_seconds, values: 0+60x40}
      - {series: sandyard_store_collection_interval_seconds, values: 60x40}
      - {series: sandyard_egress_open_connections, values: 0x40}
      - {series: 'sandyard_egress_connections_total{reason="gateway_limit"}', values: 0x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'sandyard_controller_leader{pod="a"}', values: 0x40}
      - {series: 'sandyard_ingress_requests_total{status="200"}', values: 0+100x40}
      - {series: 'sandyard_ingress_requests_total{status="502"}', values: 0+10x40}
      - {series: 'sandyard_reconcile_errors_total{reason="QuotaExceeded"}', values: 0+4x40}
      - {series: 'sandyard_sandbox_time_to_ready_seconds_bucket{le="30"}', values: 0+5x40}
      - {series: 'sandyard_sandbox_time_to_ready_seconds_bucket{le="60"}', values: 0+10x40}
      - {series: 'sandyard_sandbox_time_to_ready_seconds_bucket{le="+Inf"}', values: 0+10x40}
      - {series: 'sandyard_pool_pods{pool_namespace="a", template="t", state="wanted"}', values: 2x40}
      - {series: 'sandyard_pool_pods{pool_namespace="a", template="t", state="ready"}', values: 0x40}
      - {series: 'sandyard_network_policy_unenforced{kind="pool"}', values: 1x40}
      - {series: sandyard_sandboxes_failing_to_save, values: 1x40}
      - {series: sandyard_store_writable, values: 0x40}
      - {series: 'sandyard_store_requests_total{outcome="Full"}', values: 0+10x40}
      - {series: 'sandyard_store_requests_total{outcome="Damaged"}', values: 0+1x40}
      - {series: sandyard_store_volume_used_ratio, values: 0.9x40}
      - {series: 'sandyard_store_team_bytes{team_namespace="a", team="red"}', values: 90x40}
      - {series: sandyard_store_team_limit_bytes, values: 100x40}
      - {series: sandyard_store_last_collection_timestamp_seconds, values: 0x40}
      - {series: sandyard_store_collection_interval_seconds, values: 60x40}
      - {series: 'sandyard_egress_connections_total{reason="gateway_limit"}', values: 0+1x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SandyardNoLeader"}', value: 1}
          - {labels: '{alertname="SandyardIngressDown"}', value: 1}
          - {labels: '{alertname="SandyardIngressErrors"}', value: 1}
          - {labels: '{alertname="SandyardReconcileErrors"}', value: 1}
          - {labels: '{alertname="SandyardSlowStarts"}', value: 1}
          - {labels: '{alertname="SandyardPoolEmpty"}', value: 1}
          - {labels: '{alertname="SandyardNetworkPolicyNotEnforced"}', value: 1}
          - {labels: '{alertname="SandyardSavesFailing"}', value: 1}
          - {labels: '{alertname="SandyardStoreDown"}', value: 1}
          - {labels: '{alertname="SandyardStoreErrors"}', value: 1}
          - {labels: '{alertname="SandyardStoreNearlyFull"}', value: 1}
          - {labels: '{alertname="SandyardStoreTeamNearlyFull"}', value: 1}
          - {labels: '{alertname="SandyardStoreDamaged"}', value: 1}
          - {labels: '{alertname="SandyardStoreNotCollecting"}', value: 1}
          - {labels: '{alertname="SandyardEgressDown"}', value: 1}
          - {labels: '{alertname="SandyardEgressAtLimit"}', value: 1}
