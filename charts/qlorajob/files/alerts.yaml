groups:
  - name: qlorajob
    rules:
      - alert: QLoraJobOperatorDown
        expr: absent(qlorajob_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The operator has no leader. Running jobs keep training, but no job is started, retried or marked finished."}
      - alert: QLoraJobReconcileErrors
        expr: sum(rate(qlorajob_reconcile_errors_total[5m])) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The operator keeps failing to reconcile jobs. Its log says why."}
      - alert: QLoraJobFailed
        expr: sum by (reason) (increase(qlorajob_failures_total{final="true"}[15m])) > 0
        labels: {severity: info}
        annotations: {summary: "A job has failed with the reason {{ $labels.reason }}."}
      - alert: QLoraJobGpuFault
        expr: sum(increase(qlorajob_failures_total{reason="GpuHardwareFault"}[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "A GPU failed during a job. The job's status names the node."}
      - alert: QLoraJobStraggler
        expr: qlorajob_job_straggler_slowdown > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A rank on the node {{ $labels.job_node }} holds back the job {{ $labels.job_name }}."}
      - alert: QLoraJobGpuTimeLost
        expr: >-
          sum(increase(qlorajob_gpu_seconds_total{outcome="lost"}[1d])) > 3600
          and sum(increase(qlorajob_gpu_seconds_total{outcome="lost"}[1d]))
          > 0.2 * sum(increase(qlorajob_gpu_seconds_total[1d]))
        labels: {severity: warning}
        annotations: {summary: "Over a fifth of the last day's GPU time was lost to failures."}
