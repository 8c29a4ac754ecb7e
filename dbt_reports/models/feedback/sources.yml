sources:
  - name: live
    description: The product metrics, as `flash-eval feedback metrics` last worked them out.
    schema: main
    tables:
      - name: product_metrics
        data_tests:
          - grains_reconcile: {name: product_metrics_reconcile}
      - name: experiment_effects
