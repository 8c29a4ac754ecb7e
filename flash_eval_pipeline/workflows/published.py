"""Every table that the warehouse and `flash-eval query` offer."""

from flash_eval_pipeline.feedback import tables as feedback
from flash_eval_pipeline.pairwise import tables as pairwise
from flash_eval_pipeline.parity import tables as parity
from flash_eval_pipeline.parity.cascades import tables as cascades
from flash_eval_pipeline.parity.referees import tables as referees
from flash_eval_pipeline.parity.shadow import tables as shadow

PUBLISHED = (
    *parity.PUBLISHED,
    *cascades.PUBLISHED,
    *referees.PUBLISHED,
    *pairwise.PUBLISHED,
    *feedback.PUBLISHED,
    *shadow.PUBLISHED,
)
