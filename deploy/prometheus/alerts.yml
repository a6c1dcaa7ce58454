groups:
  - name: widerank
    rules:
      - alert: WiderankDown
        # A job may have any name, such as kubernetes-pods, so a replica is also known by its metrics.
        expr: >
          absent(widerank_budget_seconds)
          or up{job=~"widerank.*"} == 0
          or (up == 0 and on (job, instance, pod) last_over_time(widerank_budget_seconds[1d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot be scraped, or there is none.

      - alert: WiderankFailing
        expr: >
          sum by (model_name) (rate(widerank_requests_total{outcome="failed"}[5m]))
          / sum by (model_name) (rate(widerank_requests_total[5m])) > 0.001
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Requests end in a 500. The log has each cause, by request id.

      - alert: WiderankShedding
        expr: >
          sum by (model_name) (rate(widerank_requests_total{outcome="shed"}[5m]))
          / sum by (model_name) (rate(widerank_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests get a 503. Add replicas, unless they are writes and Redis is away.

      - alert: WiderankLate
        expr: >
          sum by (model_name) (rate(widerank_budget_misses_total[5m]))
          / sum by (model_name) (rate(widerank_request_seconds_count[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of answers miss their budget. Look for CPU throttling.

      - alert: WiderankShortOfTime
        expr: >
          sum by (model_name) (rate(widerank_degraded_total{reason="budget"}[5m]))
          / sum by (model_name) (rate(widerank_request_seconds_count[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of answers leave candidates unscored. Add cores, or raise the budget.

      - alert: WiderankEmptyAnswers
        # Low enough to catch a policy that is a canary for a tenth of the users.
        expr: >
          sum by (model_name) (rate(widerank_emptied_total[5m]))
          / sum by (model_name) (rate(widerank_request_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Rules leave no candidate in over 5% of answers. Check the filters of the policy and of requests.

      - alert: WiderankVersionRefused
        expr: widerank_rollout_refusals > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica refuses what the repository routes to. /v1/model gives the reason.

      - alert: WiderankFileBroken
        expr: widerank_broken_files > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot load its new {{ $labels.file }}, and could not restart. The log has the cause.

      - alert: WiderankRedisAway
        expr: min without (side) (widerank_store_up) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot reach Redis, and serves the last known features.

      - alert: WiderankRedisLostData
        expr: sum by (side) (increase(widerank_store_losses_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Redis lost live {{ $labels.side }} features, and workers put back those they held. Check its persistence.

      - alert: WiderankLiveUsersMissing
        expr: max(widerank_store_incomplete) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis lost users that no worker held. Store them again, then run `widerank features restored`.

      - alert: WiderankUnknownValues
        expr: >
          sum by (model_name, feature) (rate(widerank_feature_values_total{state="unknown"}[15m]))
          / sum by (model_name, feature) (rate(widerank_feature_values_total[15m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Most values of {{ $labels.feature }} are unknown to the model. Check their form, or retrain.

      - alert: WiderankFeatureDrift
        # Recent traffic never has the hours and days of a whole log.
        expr: max by (model_name, feature, version) (widerank_feature_drift{feature!~"(?i)(.*[ _-])?(hour|day|weekday|dow|week|month)([ _-].*)?"}) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.feature }} has moved away from the training rows. Retrain."

      - alert: WiderankFeedbackProblem
        # A server may do without feedback, and none is due while nothing is ranked.
        expr: >
          max by (model_name, problem) (widerank_feedback_problem{problem!="absent"}) > 0
          and on (model_name) sum by (model_name) (rate(widerank_requests_total{outcome=~"ok|degraded"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Signals are not getting good feedback: {{ $labels.problem }}. /v1/model says more."

      - alert: WiderankImpressionsDropped
        expr: increase(widerank_impressions_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Impressions are not being logged. Check the disk of --log-dir.
