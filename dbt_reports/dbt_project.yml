name: flash_eval_reports
profile: flash_eval

flags:
  send_anonymous_usage_stats: false

models:
  flash_eval_reports:
    # Not views: those name their database, and break in a copy of the warehouse under another name.
    +materialized: table
