load_from:
  - python_module:
      module_name: flash_eval_pipeline.definitions
      attribute: defs
