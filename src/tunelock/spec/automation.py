"""The sections for unattended runs: `smoke` and `notify`."""

import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator

from tunelock.secret_detection import holds_credentials
from tunelock.spec.fields import Section, Text, Texts, one_or_many

NotifyOn = Literal["failure", "gate", "recovery", "success"]

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
# A webhook is its own password, so here any generated part of an address counts.
_WEBHOOK_ID = re.compile(r"/bot\d+:|(?=[A-Za-z]*\d)[A-Za-z0-9]{20,}")
_PLAIN_SCHEMES = re.compile(
    r"(https?|jsons?|forms?|xmls?|mailtos?)://(?!hooks\.|discord|.*webhook\.office)"
)


class Smoke(Section):
    """A short training on each target, which `tunelock serve` schedules."""

    cron: Text | None = None
    """When it runs, such as `0 3 * * *`.

    The schedule is read when `serve` starts. Without one, it runs only when you start it.
    """
    timezone: Text = "UTC"
    """The time zone of `cron`, such as `Europe/Paris`."""
    enabled: bool = True
    """If false, the schedule is registered as paused."""
    targets: Texts = []
    """The targets to train on, one after another. By default, the spec's own `target`."""
    max_steps: int = Field(20, ge=1)
    """The most steps that a recipe trains."""
    minutes: float = Field(30, gt=0)
    """After this long the job is stopped, and the test has failed.

    The job also stops itself, in case the flow has died.
    """
    overrides: Texts = []
    """Further changes to the spec, each as for `--set`. Use them to keep a script short."""
    keep: int = Field(7, ge=1)
    """How many smoke runs are kept. Older ones are deleted, except the last that passed."""

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str | None) -> str | None:
        if cron is not None and not re.fullmatch(r"@\w+|([\w*/,#?-]+ +){4,5}[\w*/,#?-]+", cron):
            raise ValueError(f"{cron!r} is not a cron line. Write one like '0 3 * * *'")
        return cron

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone. Name one like Europe/Paris") from None
        return name


class Notify(Section):
    """Where notifications are sent, and when."""

    to: Texts = Field(min_length=1)
    """Apprise URLs, with `${NAME}` in place of their secrets, or names of secrets that hold whole
    URLs. A plain `https://` URL gets a JSON post.
    """
    on: Annotated[list[NotifyOn], one_or_many] = ["failure", "gate", "recovery"]
    """Which outcomes are sent.

    `gate` is a gate that did not pass, and `recovery` is a success after this name's last outcome
    was not one.
    """

    @property
    def urls(self) -> list[str]:
        return [f"${{{entry}}}" if entry.isidentifier() else entry for entry in self.to]

    @property
    def secrets(self) -> list[str]:
        return [name for url in self.urls for name in VARIABLE.findall(url)]

    @field_validator("to")
    @classmethod
    def _no_inline_secret(cls, entries: list[str]) -> list[str]:
        for entry in entries:
            if entry.isidentifier() or VARIABLE.fullmatch(entry):
                continue
            if "://" not in entry:
                raise ValueError(
                    "one entry is neither a URL like mailtos://... nor a secret's name"
                )
            is_plain = VARIABLE.search(entry) or _PLAIN_SCHEMES.match(entry)
            bare = re.sub(rf"[:=]?{VARIABLE.pattern}", "", entry)
            if not is_plain or holds_credentials(bare) or _WEBHOOK_ID.search(bare):
                raise ValueError(
                    "one URL holds a token or a password, and a spec is stored. Keep the URL in a "
                    "secret and give its name, like SLACK_URL, or write ${NAME} for the secret part"
                )
        return entries


def _recipients(value: Any) -> Any:
    return {"to": value} if isinstance(value, str | list) else value


NotifySection = Annotated[Notify, BeforeValidator(_recipients)]
