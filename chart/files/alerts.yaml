groups:
  - name: glovebox
    rules:
      - alert: GloveboxHasNoLeader
        expr: absent(glovebox_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No glovebox controller leads, so nothing starts and only the reaper ends leases.
      - alert: GloveboxReaperStalled
        # From kube-state-metrics.
        expr: time() - kube_cronjob_status_last_successful_time{cronjob="glovebox-reaper"} > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The reaper has not succeeded for 15 minutes, so nothing backs the controller up.
      - alert: GloveboxSandboxOverdue
        expr: glovebox_overdue_sandboxes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A guest of pool {{ $labels.pool }} holds its GPUs past its lease; `glovebox show` says why.
      - alert: GloveboxGPUsMissing
        expr: glovebox_gpus{state="missing"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is missing {{ $value }} x {{ $labels.model }}; `glovebox gpus` names the node.
      - alert: GloveboxStartsFailing
        expr: sum(increase(glovebox_ended_total{reason="StartFailed"}[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Several sandboxes have failed to start; `glovebox list` and `glovebox show` have the causes.
      - alert: GloveboxNodeQuarantined
        expr: glovebox_quarantined_nodes > 0
        labels: {severity: warning}
        annotations:
          summary: A node of pool {{ $labels.pool }} is in quarantine; `glovebox node list` says why.
