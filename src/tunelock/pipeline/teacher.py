"""The data step of a spec whose `data.teacher` answers the rows that have no answer."""

from tunelock.data.records import Row
from tunelock.endpoints.client import Reply, chat_request
from tunelock.pipeline.endpoint_calls import Endpoints
from tunelock.pipeline.endpoint_checks import check_judges, judges_without_rows
from tunelock.pipeline.evaluating.judging import Judging
from tunelock.runs.context import Context
from tunelock.runs.endpoints import endpoint_of
from tunelock.runs.run import KEY_LENGTH
from tunelock.staging.rows import RowsStep
from tunelock.store import paths
from tunelock.store.records import Record
from tunelock.words import counted


class TaughtRowsStep(RowsStep):
    """Stages the rows with the teacher's answers. In a plan, stand-ins replace the missing ones."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert self.spec.data and self.spec.data.teacher
        self._teacher = endpoint_of(self.spec, self.spec.data.teacher)
        self._planned: Record = {}
        self.answer = self._ask

    def inputs(self) -> object:
        return [super().inputs(), self._teacher.url, self._teacher.settings]

    def compute(self) -> Record:
        rows = super().compute()
        return {**rows, "teacher": {"ledger": self._ledger, **self._planned}}

    def is_valid(self, value: Record) -> bool:
        # New answers would make a new run, so failed calls are made again only on request.
        has_failed = any("failed" in each for each in value["profile"]["left_out"].values())
        return super().is_valid(value) and not (has_failed and self.context.options.refresh)

    def _ask(self, rows: list[Row]) -> list[Row | str]:
        # The run's id depends on these answers, so it is not known yet.
        endpoints = Endpoints(self.context, f"{self.spec.name}-{'0' * KEY_LENGTH}", self._ledger)
        requests = [chat_request(row["prompt"], row.get("tools")) for row in rows]
        name, options = self._teacher.name, self.context.options
        # `eval` stops for no judge: one that fails its controls makes the verdict inconclusive.
        judges = [] if options.evaluated_model else list(judges_without_rows(endpoints))
        if not self.is_dry:
            if None in endpoints.cached(name, requests):
                endpoints.require_usable()
                check_judges(self.context, judges)
            return list(map(_as_answer, endpoints.ask(name, "teacher", requests)))
        sends = f"the prompts of {counted(len(rows))} that have no answer"
        if (planned := endpoints.planned(name, "teacher", sends, requests)).calls:
            controls = [_planned_controls(endpoints, judging) for _, judging, _ in judges]
            self._planned = {"planned": planned.model_dump(), "controls": controls}
        return [
            _as_answer(reply or Reply(f"The teacher's answer number {number} would stand here."))
            for number, reply in enumerate(endpoints.cached(name, requests))
        ]

    @property
    def _ledger(self) -> str:
        return paths.early_ledger(self.spec.name, str(self.key)[:32])


def _planned_controls(endpoints: Endpoints, judging: Judging) -> Record:
    sends, requests = "control pairs of general knowledge", judging.control_requests([])
    return endpoints.planned(judging.judge.endpoint, "controls", sends, requests).model_dump()


def _as_answer(reply: Reply) -> Row | str:
    """Return a reply as an assistant's turn without its reasoning, or why it is left out."""
    if reply.ending != "complete":
        return reply.ending
    if not all(isinstance(call["arguments"], dict) for call in reply.tool_calls):
        return "unreadable"
    if not (reply.text.strip() or reply.tool_calls):
        return "empty"
    calls = [{"type": "function", "function": call} for call in reply.tool_calls]
    turn = {"role": "assistant", "content": reply.text if reply.text.strip() else ""}
    return {**turn, "tool_calls": calls} if calls else turn
