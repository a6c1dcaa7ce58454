rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy replica raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="widerank"}', values: 1x60}
      - {series: 'widerank_budget_seconds{job="widerank"}', values: 0.05x60}
      - {series: 'widerank_requests_total{outcome="ok"}', values: 0+1000x60}
      - {series: 'widerank_requests_total{outcome="shed"}', values: 0+1x60}
      - {series: 'widerank_store_up{side="user"}', values: 1x60}
      - {series: 'widerank_store_losses_total{side="user"}', values: 0x60}
      - {series: 'widerank_store_incomplete{side="user"}', values: 0x60}
      - {series: widerank_rollout_refusals, values: 0 1 0x58}
      - {series: widerank_broken_files, values: 0 1 0x58}
      - {series: 'widerank_feedback_problem{problem="absent"}', values: 1x60}
      - {series: 'widerank_feedback_problem{problem="one_sided"}', values: 0 1 0x58}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}

  - name: pods that are found by their annotations are watched, whatever the job is called
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", pod="a"}', values: 1x40 stale}
      - {series: 'widerank_budget_seconds{job="kubernetes-pods", pod="a"}', values: 0.05x40 stale}
      - {series: 'up{job="kubernetes-pods", pod="b"}', values: 1x20 0x19 stale}
      - {series: 'widerank_budget_seconds{job="kubernetes-pods", pod="b"}', values: 0.05x20 stale}
      - {series: 'up{job="kubernetes-pods", pod="another-program"}', values: 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 15m, exp_samples: []}
      - expr: count by (pod) (ALERTS{alertname="WiderankDown", alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{pod="b"}', value: 1}]
      - expr: count by (pod) (ALERTS{alertname="WiderankDown", alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: "{}", value: 1}]

  - name: every alert can fire
    interval: 1m
    input_series:
      - {series: 'up{job="widerank"}', values: 0x60}
      - {series: widerank_budget_seconds, values: 0.05x60}
      - {series: 'widerank_requests_total{outcome="failed"}', values: 0+100x60}
      - {series: 'widerank_requests_total{outcome="shed"}', values: 0+100x60}
      - {series: widerank_request_seconds_count, values: 0+1000x60}
      - {series: widerank_budget_misses_total, values: 0+100x60}
      - {series: widerank_emptied_total, values: 0+100x60}
      - {series: 'widerank_degraded_total{reason="budget"}', values: 0+500x60}
      - {series: widerank_rollout_refusals, values: 1x60}
      - {series: widerank_broken_files, values: 1x60}
      - {series: 'widerank_store_incomplete{side="user"}', values: 1x60}
      - {series: 'widerank_store_up{side="user"}', values: 0x60}
      - {series: 'widerank_store_losses_total{side="user"}', values: 0x50 1x9}
      - {series: 'widerank_feature_values_total{feature="a", state="unknown"}', values: 0+9x60}
      - {series: 'widerank_feature_drift{feature="a"}', values: 0.5x60}
      - {series: widerank_impressions_dropped_total, values: 0+1x60}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: "{}", value: 14}]

  - name: bad feedback alerts while requests are ranked
    interval: 1m
    input_series:
      - {series: 'widerank_requests_total{outcome="ok"}', values: 0+1000x30 30000x30}
      - {series: 'widerank_feedback_problem{problem="stopped"}', values: 1x60}
      - {series: 'widerank_feedback_problem{problem="late"}', values: 0x60}
    alert_rule_test:
      - alertname: WiderankFeedbackProblem
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, problem: stopped}
            exp_annotations:
              summary: "Signals are not getting good feedback: stopped. /v1/model says more."
      - {alertname: WiderankFeedbackProblem, eval_time: 60m, exp_alerts: []}
