groups:
  - name: sandyard
    rules:
      - alert: SandyardNoLeader
        expr: absent(sandyard_controller_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Sandyard controller leads
          description: Running sandboxes still answer, but none starts, wakes or expires. Read the controller's log.
      - alert: SandyardIngressDown
        expr: absent(sandyard_ingress_open_connections)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Sandyard ingress is being scraped
          description: No sandbox can be reached while no ingress runs.
      - alert: SandyardIngressErrors
        expr: |
          sum(rate(sandyard_ingress_requests_total{status=~"502|503"}[5m]))
            / sum(rate(sandyard_ingress_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests to sandboxes end in 502 or 503
          description: sandyard_ingress_refusals_total shows the ingress's own share, by reason.
      - alert: SandyardReconcileErrors
        expr: sum by (reason) (rate(sandyard_reconcile_errors_total{reason!="InvalidSpec"}[5m])) > 0.03
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller keeps failing with {{ $labels.reason }}
          description: "`kubectl get sbx,sbt -A` shows which objects have this reason."
      - alert: SandyardSlowStarts
        expr: histogram_quantile(0.9, sum by (le) (rate(sandyard_sandbox_time_to_ready_seconds_bucket[15m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One start in ten takes over 30 s
          description: Look for image pulls, slow volumes or full nodes. A warm pool hides all three.
      - alert: SandyardPoolEmpty
        expr: |
          max by (pool_namespace, template) (sandyard_pool_pods{state="ready"}) == 0
            and max by (pool_namespace, template) (sandyard_pool_pods{state="wanted"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool_namespace }}/{{ $labels.template }} has no ready pod
          description: Its sandboxes start cold. The template's Ready condition says why.
      - alert: SandyardNetworkPolicyNotEnforced
        expr: sum(sandyard_network_policy_unenforced) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The cluster does not enforce the NetworkPolicy of some sandboxes
          description: They can reach each other and the cluster's services. `sandyard doctor` names them.
  - name: sandyard-store
    rules:
      - alert: SandyardStoreDown
        expr: absent(sandyard_store_writable == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Sandyard store can write to its volume or bucket
          description: Running sandboxes still answer, but none saves, sleeps or wakes. `sandyard doctor` says more.
      - alert: SandyardStoreErrors
        expr: |
          sum(rate(sandyard_store_requests_total{outcome=~"Unavailable|Full"}[5m]))
            / sum(rate(sandyard_store_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of calls to the store fail
          description: Saves fall behind, so a crash would lose more. Read the store's log.
      - alert: SandyardSavesFailing
        expr: sum(sandyard_sandboxes_failing_to_save) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some sandboxes cannot save their files
          description: They do not sleep, and a crash would lose their changes. Their condition FilesKept says why.
      - alert: SandyardStoreNearlyFull
        expr: max(sandyard_store_volume_used_ratio) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The store's volume is over 85% full
          description: Raise `store.volume.size`, or move to a bucket with `store.url`.
      - alert: SandyardStoreTeamNearlyFull
        expr: |
          max by (team_namespace, team) (sandyard_store_team_bytes)
            > 0.85 * scalar(max(sandyard_store_team_limit_bytes))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The saved files of {{ $labels.team_namespace }}/{{ $labels.team }} are over 85% of their limit
          description: At the limit their saves stop growing. Delete sandboxes or snapshots, or raise `store.maxTeamSize`.
      - alert: SandyardStoreDamaged
        expr: sum(increase(sandyard_store_requests_total{outcome="Damaged"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The store has found damaged files
          description: Its log names the sandbox and the object, which you can put back from a backup.
      - alert: SandyardStoreNotCollecting
        expr: |
          time() - max(sandyard_store_last_collection_timestamp_seconds)
            > 4 * max(sandyard_store_collection_interval_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The store is not deleting the files that nothing refers to
          description: It will fill up. Its log says why its collections fail.
  - name: sandyard-egress
    rules:
      - alert: SandyardEgressDown
        expr: absent(sandyard_egress_open_connections)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Sandyard egress gateway is being scraped
          description: While none runs, sandboxes cannot reach the hosts that their rules name.
      - alert: SandyardEgressAtLimit
        expr: sum(rate(sandyard_egress_connections_total{reason="gateway_limit"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The egress gateway refuses connections
          description: It has reached `egress.maxConnections`. Add replicas.
