groups:
  - name: modeltop
    rules:
      - alert: ModelWillNotFit
        expr: modeltop_alert{kind="will_not_fit"} == 1
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is going to run out of memory"
      - alert: ModelJobStalled
        expr: modeltop_alert{kind="stalled"} == 1
        for: 2m
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} has stopped moving"
      - alert: ModelJobNaN
        expr: modeltop_alert{kind="non_finite"} == 1
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} has produced NaN"
      - alert: ModelJobFailed
        expr: modeltop_run_outcome{outcome="failed"} == 1
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} failed: {{ $labels.cause }}"
