from flash_eval_pipeline.core.record import Record


class LiveKeys(Record):
    pass
