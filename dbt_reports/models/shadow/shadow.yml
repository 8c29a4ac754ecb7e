sources:
  - name: shadow
    description: The shadow checks, as `flash-eval shadow` last read them.
    schema: main
    tables:
      - name: shadow_days
      - name: shadow_checks

models:
  - name: shadow_history
    description: One row per surface, served model, version and day, with its shadow checks and what they cost.
    data_tests:
      - grain: {name: shadow_history_grain, arguments: {columns: [surface, model, version, day]}}
    columns:
      - name: alarm
        description: The alarm had been raised by the end of that day; null for an earlier version, or with no limit.
