sources:
  - name: parity
    description: The parity assets, loaded from Parquet just before dbt runs.
    schema: main
    tables:
      - name: golden_set
      - name: model_outputs
      - name: sample_scores
      - name: cascade_routes
      - name: rulings
      - name: operation_gates
      - name: decision_records
      - name: paid_calls
        description: One row per line of the call journals.
