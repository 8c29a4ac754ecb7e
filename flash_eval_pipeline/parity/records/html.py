from collections.abc import Sequence

from flash_eval_pipeline.parity.records.dossier import Filed


def render_html(records: Sequence[Filed]) -> str:
    return ""
