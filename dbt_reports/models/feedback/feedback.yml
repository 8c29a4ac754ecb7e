models:
  - name: metrics_by_surface
    description: One row per surface, with its product metrics.
    data_tests:
      - grain: {name: metrics_by_surface_grain, arguments: {columns: [surface]}}

  - name: metrics_by_model
    description: One row per model that answered, over all surfaces, with its product metrics.
    data_tests:
      - grain: {name: metrics_by_model_grain, arguments: {columns: [model]}}

  - name: metrics_by_arm
    description: One row per surface, experiment and assigned arm, with its product metrics.
    data_tests:
      - grain: {name: metrics_by_arm_grain, arguments: {columns: [surface, experiment_id, arm]}}

  - name: metrics_by_day
    description: One row per day (UTC), with its product metrics.
    data_tests:
      - grain: {name: metrics_by_day_grain, arguments: {columns: [day]}}

  - name: metrics_detail
    description: One row per day, surface, model, experiment and arm. The last two are null outside an experiment.

  - name: live_experiments
    description: One row per experiment, set of weights, arm and metric, with the arm's difference from the control.
    columns:
      - name: direction
        description: higher or lower where the 95% interval leaves out zero, else unclear; null with too few users.
