from flash_eval_pipeline.storage.tables import Published

PUBLISHED: tuple[Published, ...] = ()
