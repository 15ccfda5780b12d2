# Prometheus alert rules over what `perftape metrics` writes.
groups:
  - name: perftape
    rules:
      - alert: PerftapeLosingSamples
        expr: increase(perftape_lost_samples_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            Recorder {{ $labels.recorder }} on {{ $labels.instance }} is losing samples:
            {{ $labels.cause }}.
          description: >-
            For ring-full, raise ring-size or set max-rate. For queue-full, the disk is too slow.
            For missed and hardware-lost, sample less often.

      - alert: PerftapeShedding
        expr: increase(perftape_shed_seconds_total[10m]) > 30
        labels:
          severity: warning
        annotations:
          summary: >-
            Recorder {{ $labels.recorder }} on {{ $labels.instance }} is over its max-rate, so
            events are paused or thinned.
          description: >-
            Nothing can be said of a paused event's time. Raise max-rate if the host can afford it.

      - alert: PerftapeRecorderStalled
        expr: perftape_drain_age_seconds > 120 and perftape_recorder_running == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            Recorder {{ $labels.recorder }} on {{ $labels.instance }} has stopped draining its rings.
          description: See journalctl -u perftape.

      - alert: PerftapeDown
        expr: perftape_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: perftaped on {{ $labels.instance }} does not answer.
          description: See systemctl status perftape.

      - alert: PerftapeMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?perftape.prom"} > 600
        labels:
          severity: warning
        annotations:
          summary: The metrics of perftape on {{ $labels.instance }} are no longer updated.
          description: See systemctl status perftape-metrics.timer.

      - alert: PerftapeDiskFull
        # The daemon deletes old files to stay at keep-free, so free space hovers just above it.
        expr: perftape_disk_free_bytes < 1.1 * perftape_disk_keep_free_bytes
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The disk of {{ $labels.instance }} is so full that recordings are deleted early.
          description: Free some space, or lower keep-size or keep-free.

      - alert: PerftapeCannotWrite
        expr: perftape_write_failing == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Recorder {{ $labels.recorder }} on {{ $labels.instance }} cannot write.
          description: perftape status gives the cause, which is most often a full disk.
