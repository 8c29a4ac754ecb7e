models:
  - name: model_comparison
    description: One row per run date, operation and challenger, with its gate figures and decision.
    data_tests:
      - grain: {name: model_comparison_grain, arguments: {columns: [run_date, operation, challenger]}}
    columns:
      - name: is_latest
        description: This is the operation's latest run.
      - name: moved_share
        description: For a cascade, the share of calls that keep the cheap answer. Its figures are of the certifying part.
      - name: decision
        description: Null where the run reached none.
        data_tests:
          - accepted_values: {name: decision_is_known, arguments: {values: [SWAP, STAY, CONDITIONAL]}}

  - name: net_regression
    description: One row per run date, operation and challenger that a referee ruled on, with its counts and gate.
    data_tests:
      - grain: {name: net_regression_grain, arguments: {columns: [run_date, operation, challenger]}}
    columns:
      - name: decides
        description: The standard is no_worse, so this gate stands in place of the flagged share's.
      - name: net_regression
        description: (worse - better) / samples, or the corrected figure where people checked the judge.
      - name: gate
        description: pass, fail, unsure (too few samples to tell) or open (missing rulings could turn it).

  - name: cost_latency
    description: One row per run date, operation and model, the baseline included, with its cost and latency.
    data_tests:
      - grain: {name: cost_latency_grain, arguments: {columns: [run_date, operation, model]}}
    columns:
      - name: cost_usd
        description: Of all its answers, recorded and reused ones too; null if that of any is unknown.
      - name: cost_per_call_usd
        description: As in the record. For a baseline that was not rerun, from stored fields or the contract.

  - name: failure_modes
    description: One row per run date, operation, model and way of failing, with the calls that failed so.
    data_tests:
      - grain: {name: failure_modes_grain, arguments: {columns: [run_date, operation, model, kind, failure]}}
    columns:
      - name: kind
        description: tag, unusable or unanswered. One answer may have several tags.
      - name: failure
        description: The tag, or the reason.
      - name: share
        description: Of all the model's calls in that run.

  - name: differences
    description: One row per run date, operation, model and field, tool or tag, with the answers that differ in it.
    data_tests:
      - grain: {name: differences_grain, arguments: {columns: [run_date, operation, model, name]}}
    columns:
      - name: name
        description: A JSON path, a tool or the path of its argument, or a tag.
      - name: share
        description: Of the model's scored answers in that run.
      - name: example_id
        description: The sample that stored_value and answer_value are from. Null there means that it has none.

  - name: decision_history
    description: One row per run date, operation and challenger, with its decision, the one before, and its record.
    data_tests:
      - grain: {name: decision_history_grain, arguments: {columns: [run_date, operation, challenger]}}
    columns:
      - name: decision_changed
        description: Null on a first run, and where either run reached no decision.

  - name: drift
    description: One row per run date, operation and model that the run before also asked, on the same golden set.
    data_tests:
      - grain: {name: drift_grain, arguments: {columns: [run_date, operation, model]}}
    columns:
      - name: paired_samples
        description: Samples that were answered in both runs.
      - name: cost_change_share
        description: 0.25 means a quarter more per call than in the run before.

  - name: sample_flips
    description: One row per run date, operation, model and sample whose flag differs from the run before.
    data_tests:
      - grain: {name: sample_flips_grain, arguments: {columns: [run_date, operation, model, input_id]}}
    columns:
      - name: flips_of_sample
        description: How often this sample has flipped for this model, over all run dates.

  - name: spend
    description: One row per run date, operation and model that made paid calls, with what they cost, replaced answers too.
    data_tests:
      - grain: {name: spend_grain, arguments: {columns: [run_date, operation, model]}}
    columns:
      - name: cost_usd
        description: Null if the cost of any of the calls is unknown.
