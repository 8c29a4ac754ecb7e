"""The running totals of one operation's calls."""

from collections import Counter, defaultdict
from datetime import date, datetime

from flash_eval_pipeline.core.calls import Usage
from flash_eval_pipeline.core.requests import Request
from flash_eval_pipeline.llm.formats.rows import LoggedCall
from flash_eval_pipeline.llm.formats.transcript import transcript
from flash_eval_pipeline.storage.presets.own import router_of
from flash_eval_pipeline.survey.answers import Answers
from flash_eval_pipeline.survey.savings import TokenTotals, bare_name, call_cost_usd

_PROMPTS_COMPARED = 30
_WORDS_COMPARED = 60
_CHARS_PER_TOKEN = 4
_MOST_MODELS = 100


class CallTally:
    def __init__(self, first: LoggedCall) -> None:
        self.name = first.name
        self.shared_words: list[str] | None = None  # of the first prompts, in their order
        self.calls = self.costed = 0
        self.cost_usd = 0.0
        self.left_out: Counter[str] = Counter()
        self.models: Counter[str] = Counter()  # '' stands for a model that the log does not name
        self.routed_by: dict[str, str] = {}  # for those of `models` that are a contract's keys, and no model's name
        self.usable: Counter[str] = Counter()
        self.tokens: defaultdict[str, TokenTotals] = defaultdict(TokenTotals)
        self.guessed_tokens: defaultdict[str, TokenTotals] = defaultdict(TokenTotals)  # where none are logged
        self.answers = Answers()
        self.example: Request | None = None  # one with tools if there is any, since fewer models take those

    def add(self, call: LoggedCall, time: datetime | None, today: date, *, owns_cost: bool) -> None:
        """A row that holds the answers of several operations does not say which of them its cost is for."""
        model = bare_name(call.model or "")
        if model not in self.models and len(self.models) >= _MOST_MODELS:
            model = ""
        self.calls += 1
        self.models[model] += 1
        if router := router_of(call.row):
            self.routed_by[model] = router
        if call.problem or not call.response:
            self.left_out[call.problem or ""] += 1
        else:
            self.usable[model] += 1
            self.answers.add(call.response)
            if not self.example or (call.request and call.request.tools and not self.example.tools):
                self.example = call.request
        if call.request and (self.shared_words is None or self.calls <= _PROMPTS_COMPARED):
            words = " ".join(call.opening).split()[:_WORDS_COMPARED]
            earlier = words if self.shared_words is None else self.shared_words
            self.shared_words = [word for word in earlier if word in words and not word.startswith("tools:")]
        if owns_cost:
            self._add_cost(call, model, time.date() if time else today)

    def _add_cost(self, call: LoggedCall, model: str, day: date) -> None:
        """The log's own figure comes first. Tools write 0 where they know no price, so that counts as none."""
        logged = call.row.number(call.names.cost_usd) if call.names.cost_usd else None
        cost = logged if logged and logged > 0 else None
        if usage := call.usage:
            self.tokens[model].add(usage)
            cost = cost or (call_cost_usd(model, usage, day) if model else None)
        elif call.request and call.response and model not in self.tokens:
            asked, answered = len(transcript(call.request)), len(call.response.output)
            self.guessed_tokens[model].add(Usage(asked // _CHARS_PER_TOKEN + 1, answered // _CHARS_PER_TOKEN + 1))
        if cost is not None:
            self.costed += 1
            self.cost_usd += cost
