flash_eval:
  target: warehouse
  outputs:
    warehouse:
      type: duckdb
      # `flash-eval reports` points this at a fresh copy, and swaps that in once every test has passed.
      path: "{{ env_var('FLASH_EVAL_WAREHOUSE') }}"
      settings:
        TimeZone: UTC
