# For `promtool test rules`. Time starts at 0, and `_` is a scrape in which the series did not exist yet.
rule_files: [../../charts/warmstart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a low hit rate fires from series born at their final value, and ends when they leave the window
    interval: 1m
    input_series:
      - series: warmstart_starts_total{namespace="low", source="pod", outcome="miss", process="a"}
        values: _x10 5x410
      - series: warmstart_starts_total{namespace="low", source="pod", outcome="miss", process="b"}
        values: _x10 4x5 stale
      - series: warmstart_starts_total{namespace="low", source="pod", outcome="hit", process="a"}
        values: _x10 3x410
      - series: warmstart_starts_total{namespace="none", source="pod", outcome="failed", process="a"}
        values: _x10 10x410
      - series: warmstart_starts_total{namespace="first-deploy", source="pod", outcome="miss", process="a"}
        values: _x10 1x410
      - series: warmstart_starts_total{namespace="first-deploy", source="pod", outcome="trial", process="a"}
        values: _x10 19x410
      - series: warmstart_starts_total{namespace="few", source="pod", outcome="miss", process="a"}
        values: _x10 9x410
      - series: warmstart_starts_total{namespace="good", source="pod", outcome="hit", process="a"}
        values: _x10 10x410
      - series: warmstart_starts_total{namespace="good", source="pod", outcome="skipped", process="a"}
        values: _x10 50x410
      - series: warmstart_starts_total{namespace="good", source="job", outcome="miss", process="a"}
        values: _x10 50x410
    alert_rule_test:
      - {alertname: WarmstartHitRateLow, eval_time: 20m}
      - alertname: WarmstartHitRateLow
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: low}
            exp_annotations:
              summary: Most starts compile
              description: Only 25% of starts in low were warm in the last 6 hours. Run `warmstart explain POD`.
              runbook_url: docs/monitoring.md#warmstarthitratelow
          - exp_labels: {severity: warning, namespace: none}
            exp_annotations:
              summary: Most starts compile
              description: Only 0% of starts in none were warm in the last 6 hours. Run `warmstart explain POD`.
              runbook_url: docs/monitoring.md#warmstarthitratelow
      - {alertname: WarmstartHitRateLow, eval_time: 6h30m}

  - name: a quarantine fires for 6 hours, and an Uncacheable entry for as long as it lasts
    interval: 1m
    input_series:
      - series: warmstart_last_quarantine_timestamp_seconds{cache="default", namespace="team", model="llama"}
        values: _x10 600x410
      - series: warmstart_entries{cache="default", namespace="team", model="llama", state="Validated"}
        values: 1x420
      - series: warmstart_entries{cache="default", namespace="team", model="moe", state="Uncacheable"}
        values: _x300 1x120
    alert_rule_test:
      - {alertname: WarmstartEntryQuarantined, eval_time: 5m}
      - alertname: WarmstartEntryQuarantined
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, model: llama}
            exp_annotations:
              summary: A cache was quarantined
              description: A cache of llama in team was quarantined. Run `warmstart show KEY`.
              runbook_url: docs/monitoring.md#warmstartentryquarantined
      - alertname: WarmstartEntryQuarantined
        eval_time: 6h30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, model: moe}
            exp_annotations:
              summary: A cache was quarantined
              description: A cache of moe in team was quarantined. Run `warmstart show KEY`.
              runbook_url: docs/monitoring.md#warmstartentryquarantined

  - name: a Candidate fires after 6 hours, unless it was validated
    interval: 1m
    input_series:
      - series: warmstart_oldest_candidate_timestamp_seconds{cache="default", namespace="team", model="stuck"}
        values: 0x420
      - series: warmstart_oldest_candidate_timestamp_seconds{cache="default", namespace="team", model="proven"}
        values: 0x300 stale
    alert_rule_test:
      - {alertname: WarmstartCandidateNeverValidated, eval_time: 6h}
      - alertname: WarmstartCandidateNeverValidated
        eval_time: 6h30m
        exp_alerts:
          - exp_labels: {severity: info, namespace: team, model: stuck}
            exp_annotations:
              summary: A Candidate has waited 6 hours for its trial
              description: A cache of stuck in team is not validated yet, so restarts compile.
              runbook_url: docs/monitoring.md#warmstartcandidatenevervalidated

  - name: keys fire when most are never reused, or when a workload is told that its key never repeats
    interval: 1m
    input_series:
      - {series: 'warmstart_unreused_entries{namespace="most"}', values: 3x30}
      - {series: 'warmstart_entries{namespace="most"}', values: 4x30}
      - {series: 'warmstart_unreused_entries{namespace="some"}', values: 3x30}
      - {series: 'warmstart_entries{namespace="some"}', values: 20x30}
      - {series: 'warmstart_unreused_entries{namespace="few"}', values: 2x30}
      - {series: 'warmstart_entries{namespace="few"}', values: 2x30}
      - {series: 'warmstart_publishes_total{namespace="told", result="key-never-repeats"}', values: _x2 1x28}
      - {series: 'warmstart_publishes_total{namespace="few", result="exists"}', values: _x2 1x28}
    alert_rule_test:
      - alertname: WarmstartKeysNeverReused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: info, namespace: most}
            exp_annotations:
              summary: Caches are published and never reused
              description: Keys in most do not repeat. Run `warmstart explain KEY KEY` on two of them.
              runbook_url: docs/monitoring.md#warmstartkeysneverreused
          - exp_labels: {severity: info, namespace: told}
            exp_annotations:
              summary: Caches are published and never reused
              description: Keys in told do not repeat. Run `warmstart explain KEY KEY` on two of them.
              runbook_url: docs/monitoring.md#warmstartkeysneverreused

  - name: pods without an agent fire once for two controllers, unless the mode is Off or they were replaced
    interval: 1m
    input_series:
      - series: warmstart_uninjected_pods{namespace="team", workload="Deployment/a", reason="name-clash", pod="old"}
        values: 2x30
      - series: warmstart_uninjected_pods{namespace="team", workload="Deployment/a", reason="name-clash", pod="new"}
        values: 2x30
      - series: warmstart_uninjected_pods{namespace="team", workload="Deployment/b", reason="mode-off"}
        values: 2x30
      - series: warmstart_uninjected_pods{namespace="team", workload="Deployment/c", reason="webhook-missed"}
        values: 2x10 stale
    alert_rule_test:
      - alertname: WarmstartPodsNotInjected
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, workload: Deployment/a, reason: name-clash}
            exp_annotations:
              summary: Annotated pods have no agent
              description: "2 pods of Deployment/a in team were not injected: name-clash."
              runbook_url: docs/monitoring.md#warmstartpodsnotinjected

  - name: pods that are cut off fire, and an engine's own failure does not
    interval: 1m
    input_series:
      - {series: 'warmstart_silent_pods{namespace="team", workload="Deployment/a", reason="gateway-unreachable"}', values: 2x20}
      - {series: 'warmstart_silent_pods{namespace="team", workload="Deployment/b", reason="early-exit"}', values: 1x20}
    alert_rule_test:
      - alertname: WarmstartPodsSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, workload: Deployment/a, reason: gateway-unreachable}
            exp_annotations:
              summary: Injected pods report no start
              description: "2 pods of Deployment/a in team use no cache: gateway-unreachable."
              runbook_url: docs/monitoring.md#warmstartpodssilent

  - name: a store fires when it is down or often fails, and not for a blip
    interval: 1m
    input_series:
      - {series: 'warmstart_store_up{cache="down"}', values: 0x20}
      - {series: 'warmstart_store_up{cache="blip"}', values: 1x7 0x2 1x10}
      - {series: 'warmstart_store_up{cache="flaky"}', values: 1x20}
      - {series: 'warmstart_store_requests_total{cache="flaky", result="error"}', values: _ 5x19}
      - {series: 'warmstart_store_requests_total{cache="flaky", result="ok"}', values: _ 10x19}
      - {series: 'warmstart_store_requests_total{cache="busy", result="error"}', values: _ 5x19}
      - {series: 'warmstart_store_requests_total{cache="busy", result="ok"}', values: _ 1000x19}
      - {series: 'warmstart_store_requests_total{cache="blip", result="error"}', values: _ 1x19}
    alert_rule_test:
      - alertname: WarmstartStoreFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, cache: down}
            exp_annotations:
              summary: The store is failing
              description: The bucket of the CompileCache down is failing, so starts are cold. Run `warmstart doctor`.
              runbook_url: docs/monitoring.md#warmstartstorefailing
          - exp_labels: {severity: warning, cache: flaky}
            exp_annotations:
              summary: The store is failing
              description: The bucket of the CompileCache flaky is failing, so starts are cold. Run `warmstart doctor`.
              runbook_url: docs/monitoring.md#warmstartstorefailing

  - name: failed publishes fire unless others work, and so does a store that fills
    interval: 1m
    input_series:
      - {series: 'warmstart_publishes_total{namespace="walled", result="error"}', values: _ 1x25}
      - {series: 'warmstart_publishes_total{namespace="retried", result="error"}', values: _ 1x25}
      - {series: 'warmstart_publishes_total{namespace="retried", result="published"}', values: _ _ 1x24}
      - {series: 'warmstart_store_fullness_ratio{cache="full"}', values: 0.9x25}
      - {series: 'warmstart_store_fullness_ratio{cache="kept"}', values: 0.7x25}
    alert_rule_test:
      - alertname: WarmstartPublishesFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: walled}
            exp_annotations:
              summary: Caches cannot be published
              description: Pods in walled compile and cannot publish. Run `warmstart explain deploy/NAME`.
              runbook_url: docs/monitoring.md#warmstartpublishesfailing
      - alertname: WarmstartStoreFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cache: full}
            exp_annotations:
              summary: The store is nearly full
              description: The store of the CompileCache full is 90% full.
              runbook_url: docs/monitoring.md#warmstartstorefilling

  - name: paused injection fires until it resumes, and a controller that goes away fires too
    interval: 1m
    input_series:
      - {series: warmstart_injection_paused, values: 0x4 1x4 0x4 stale}
    alert_rule_test:
      - {alertname: WarmstartInjectionPaused, eval_time: 4m}
      - alertname: WarmstartInjectionPaused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Injection is paused
              description: Pods cannot pull or run the agent's image. New ones start cold, and stuck ones are replaced if possible.
              runbook_url: docs/monitoring.md#warmstartinjectionpaused
      - {alertname: WarmstartInjectionPaused, eval_time: 12m}
      - {alertname: WarmstartControllerAbsent, eval_time: 20m}
      - alertname: WarmstartControllerAbsent
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The controller is not scraped
              description: The controller is down or not scraped, so most warmstart alerts cannot fire.
              runbook_url: docs/monitoring.md#warmstartcontrollerabsent
