"""Writes the reference pages of this folder from the code. `make docs` runs it.

The spec's page comes from the sections' fields, the commands' page from `--help`, and the Python
page from the public names. Anything without a docstring is an error.
"""

import dataclasses
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from cyclopts import Argument
from pydantic import BaseModel
from pydantic.fields import FieldInfo

import tunelock
import tunelock.errors
import tunelock.flows
from tunelock.backends import backend_class, backend_names, base, optional, registered
from tunelock.cli.commands import COMMANDS
from tunelock.cli.dispatch import app
from tunelock.job.diagnosis import diagnose
from tunelock.publishing.listing import ListedRun
from tunelock.reports.summary import RunSummary
from tunelock.runs.report import RunReport, Status
from tunelock.spec.fields import SECONDS_IN, Section, as_seconds
from tunelock.spec.root import Spec
from tunelock.spec.schema import field_docstrings
from tunelock.sweeps.points import Axes

FOLDER = Path(__file__).parent
NOTICE = "<!-- `make docs` writes this page from the code. Edit the docstrings, not the page. -->"
LITERAL = re.compile(
    r"(?<![\w-])(--[a-z][a-z-]*|(?:\./|\w+://)[\w/]*|[\w.]+=[\w.,:=]*\w|\{\w+\}|\w+:<\w+>)"
)
"""A flag, a path, a setting, a placeholder or a reference to a run."""


class UndescribedError(Exception):
    """A key, flag or public name has no description."""


def described(text: str | None, name: str) -> str:
    """Return a docstring as one line of Markdown, and refuse an empty one."""
    if not (text and text.strip()):
        raise UndescribedError(f"{name} has no description. Give it a docstring.")
    # A terminal and Prefect's form need no backticks around these, and Markdown does.
    parts = re.split(r"(`.*?`)", " ".join(text.split()))
    return "".join(p if p.startswith("`") else LITERAL.sub(r"`\1`", p) for p in parts)


def own_docstring(kind: type) -> str:
    """Return a class's own docstring. A dataclass without one has its signature instead."""
    text = kind.__dict__.get("__doc__") or ""
    return described("" if text.startswith(f"{kind.__name__}(") else text, kind.__name__)


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    cells = ([cell.replace("|", r"\|") for cell in row] for row in [header, *rows])
    lines = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def anchor(heading: str) -> str:
    return "#" + re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def codes(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def parts_of(hint: Any) -> Iterator[Any]:
    """Yield a type hint and all that it is made of, annotations included."""
    yield hint
    for inner in get_args(hint):
        yield from parts_of(inner)


# The spec.

SPEC_INTRODUCTION = """\
Every key of a spec. [The spec](../topics/spec.md) has the rules of the file, and says which
changes retrain. `tunelock schema` prints the same keys
[for your editor](../topics/install.md#your-editor).

A key with no default may be left out, unless it is *required*. Where the type is a list of
texts, one text may stand for the list. A time span is a number of seconds, or text like `90m`,
`12h` or `2d`."""

USER_CONFIG = """\
`TUNELOCK_HOME/config.yaml`, by default `~/.tunelock/config.yaml`, holds settings that all your specs
share. It may have these two keys.

| Key | Meaning |
|---|---|
| [`targets`](#targets) | Targets by name. Where a spec has a target of the same name, its own keys win |
| [`endpoints`](#endpoints) | Endpoints by name, likewise. A spec that gives another `url` inherits nothing, so your key goes only to your server |"""  # noqa: E501

LOCAL_BACKEND = """\
Runs each job as a detached process on this machine, which takes CUDA, MPS or the CPU as found.
Its default store is `TUNELOCK_HOME/store`. It has no options."""

EXPLAINED_IN = {
    "data": "topics/data.md",
    "source": "topics/source.md",
    "image": "topics/images.md",
    "endpoints": "topics/endpoints.md",
    "train": "topics/recipes.md topics/scripts.md",
    "evaluate": "topics/evaluation.md",
    "stages": "topics/recipes.md#stages",
    "recovery": "topics/recovery.md",
    "export": "topics/publishing.md#exporting",
    "publish": "topics/publishing.md",
    "notify": "topics/prefect.md#notifications",
    "smoke": "guides/nightly-and-teams.md",
    "backend: sagemaker": "guides/sagemaker.md",
    "backend: hf_jobs": "guides/hf-jobs.md",
    "backend: ssh": "guides/ssh.md",
    "backend: slurm": "guides/slurm.md",
    "backend: kubernetes": "guides/kubernetes.md",
}
SPEC_TYPES = {str: "text", int: "integer", float: "number", bool: "boolean", Any: "any"}
BOUNDS = {"gt": "above", "ge": "at least", "le": "at most"}


class SpecPage:
    """Describes each section once, under the first key at which it appears."""

    def __init__(self) -> None:
        self.headings: dict[type[Section], str] = {}

    def __iter__(self) -> Iterator[str]:
        yield from ("# Spec reference", SPEC_INTRODUCTION, "## Top level")
        sections = self.name_sections(Spec, "")
        yield self.keys(Spec)
        for section in sections:
            yield from self.section(section, "##")
        for name in sorted(set(backend_names()) - set(registered())):
            options, heading = backend_class(name).Options, f"backend: {name}"
            if name == "local":
                yield from (f"## {heading}", LOCAL_BACKEND)
            else:
                self.headings[options] = heading
                yield from self.section(options, "##", prefix=f"{name}: ")
        yield from ("## config.yaml", USER_CONFIG)

    def name_sections(self, parent: type[Section], prefix: str) -> list[type[Section]]:
        """Give a heading to each section under `parent` that has none yet, and return those."""
        new = []
        for key, field in parent.model_fields.items():
            for kind in parts_of(field.annotation):
                if is_subclass(kind, Section) and kind not in self.headings:
                    self.headings[kind] = f"{prefix}{key}"
                    new.append(kind)
        return new

    def section(self, section: type[Section], level: str, prefix: str = "") -> Iterator[str]:
        heading = self.headings[section]
        yield f"{level} {heading}"
        yield " ".join([own_docstring(section), *see_also(heading)])
        inner = self.name_sections(section, prefix or f"{heading}.")
        # A suite has most keys of `evaluate`, and a mixture's source most of the mixture's.
        wider = next((kind for kind in self.headings if section in kind.__bases__), None)
        if wider:
            other = self.headings[wider]
            lacked = codes(key for key in wider.model_fields if key not in section.model_fields)
            yield f"It has the keys of [`{other}`]({anchor(other)}), except {lacked}."
        else:
            yield self.keys(section)
        for kind in inner:
            yield from self.section(kind, "###")

    def keys(self, section: type[Section]) -> str:
        texts = field_docstrings(section)
        rows = [
            (
                f"`{key}`",
                self.format_type(field.rebuild_annotation()) + format_bounds(field),
                format_default(field),
                described(texts.get(key), f"The key {section.__name__}.{key}"),
            )
            for key, field in section.model_fields.items()
        ]
        return table(("Key", "Type", "Default", "Meaning"), rows)

    def format_type(self, hint: Any) -> str:
        origin, inner = get_origin(hint), get_args(hint)
        if origin is Annotated:
            is_span = any(getattr(part, "func", None) is as_seconds for part in inner)
            return "time span" if is_span else self.format_type(inner[0])
        if origin in (Union, UnionType):
            return " or ".join(self.format_type(each) for each in inner if each is not NoneType)
        if origin is Literal:
            return codes(inner)
        if origin is list:
            item = self.format_type(inner[0])
            return f"list of {item}s" if item in ("text", "mapping") else f"list of {item}"
        if origin is dict:
            has_sections = any(is_subclass(kind, Section) for kind in parts_of(inner[1]))
            return f"{self.format_type(inner[1])} by name" if has_sections else "mapping"
        if is_subclass(hint, Section):
            return f"[section]({anchor(self.headings[hint])})"
        return SPEC_TYPES[hint]


def is_subclass(kind: Any, parent: type) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, parent)


def see_also(heading: str) -> list[str]:
    """Return a sentence that links to the pages about a section, by their titles."""
    links = []
    for place in EXPLAINED_IN.get(heading, "").split():
        page = (FOLDER.parent / place.partition("#")[0]).read_text()
        links.append(f"[{page.splitlines()[0].removeprefix('# ')}](../{place})")
    return [f"See {' and '.join(links)}."] if links else []


def format_bounds(field: FieldInfo) -> str:
    parts = [*field.metadata, *parts_of(field.annotation)]
    limits = [*parts, *(each for p in parts if isinstance(p, FieldInfo) for each in p.metadata)]
    return "".join(
        f", {word} {format_value(getattr(limit, bound), field)}"
        for bound, word in BOUNDS.items()
        for limit in limits
        if getattr(limit, bound, None) is not None
    )


def format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Section):
        value = value.model_dump(exclude_defaults=True)
    return "" if value in (None, [], {}) else f"`{format_value(value, field)}`"


def format_value(value: Any, field: FieldInfo) -> str:
    """Write a value as a spec would, with a time span in its largest whole unit."""
    parts = parts_of(field.rebuild_annotation())
    if value and any(getattr(part, "func", None) is as_seconds for part in parts):
        unit = [unit for unit, seconds in SECONDS_IN.items() if value % seconds == 0][-1]
        return f"{value // SECONDS_IN[unit]}{unit}"
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


# The commands.

COMMANDS_INTRODUCTION = """\
Every command with its arguments, as `tunelock COMMAND --help` gives them. Results go to stdout,
and progress to stderr. [Running](../topics/running.md) says how to name a run, and what `run`
does with what it finds."""

EXIT_CODES = {
    0: "Done. The status is `submitted` after `--no-wait`, and `prepared` after `--until`",
    1: "The job did not succeed, or something could not be reached",
    2: "Bad input, or a failed check",
    3: "The gate failed, or is inconclusive",
    4: "The budget ran out",
    5: "There is no room for the job yet, and the command did not wait",
    130: "Ctrl-C",
}

ERRORS_INTRODUCTION = """\
A command that fails has one of these as `code` in its `--json`, and so have reports and
exceptions in Python. Branch on it, since the wording of an error may change."""


def commands_page() -> Iterator[str]:
    yield from ("# Command reference", COMMANDS_INTRODUCTION)
    links = [(f"[`{name}`](#tunelock-{name})", summary) for name, summary in COMMANDS.items()]
    yield table(("Command", "Does"), links)
    yield "The [exit codes](#exit-codes) and [error codes](#error-codes) are the same for all."
    for name in COMMANDS:
        yield from command(name)
    statuses: dict[int, list[str]] = {code: [] for code in EXIT_CODES}
    for status in get_args(Status):
        statuses[RunReport(status=status).exit_code].append(status)
    rows = [(str(code), codes(statuses[code]), meaning) for code, meaning in EXIT_CODES.items()]
    yield from ("## Exit codes", table(("Exit code", "`status`", "Meaning"), rows))
    yield from ("## Error codes", ERRORS_INTRODUCTION)
    yield table(("`code`", "Exit code", "Meaning"), error_codes())


def command(name: str) -> Iterator[str]:
    arguments = app[name].assemble_argument_collection(parse_docstring=True)
    usage = [format_usage(argument) for argument in arguments if is_positional(argument)]
    usage += [format_argument(a) for a in arguments if a.required and not is_positional(a)]
    text = (inspect.getdoc(app[name].default_command) or "").partition("Parameters\n---")[0]
    yield f"## tunelock {name}"
    yield f"```text\n{' '.join(['tunelock', name, *usage, '[FLAGS]'])}\n```"
    yield described(text, f"The command {name}")
    rows = [
        (f"`{format_argument(argument)}`", argument_help(name, argument)) for argument in arguments
    ]
    yield table(("Argument", "Meaning"), rows)


def is_positional(argument: Argument) -> bool:
    return argument.field_info.kind != inspect.Parameter.KEYWORD_ONLY


def format_usage(argument: Argument) -> str:
    name = argument.field_info.name.upper()
    if argument.is_var_positional():
        return "[-- ARGS...]" if name == "ARGS" else f"[{name}...]"
    return name if argument.required else f"[{name}]"


def format_argument(argument: Argument) -> str:
    if is_positional(argument):
        return argument.field_info.name.upper()
    hints = set(parts_of(argument.hint))
    value = "" if bool in hints else " N" if hints & {int, float} else " VALUE"
    return ", ".join(argument.names) + value


def argument_help(command: str, argument: Argument) -> str:
    text = described(argument.parameter.help, f"{argument.name} of `tunelock {command}`")
    literals = (get_args(hint) for hint in parts_of(argument.hint) if get_origin(hint) is Literal)
    if choices := next(literals, ()):
        text += f" One of {codes(choices)}."
    default = argument.field_info.default
    if default not in (None, inspect.Parameter.empty) and default is not False:
        text += f" By default `{default}`."
    return text


def error_codes() -> list[tuple[str, str, str]]:
    """Return each code with the docstring of the most general error that sets it."""
    package = Path(tunelock.__file__).parent
    found = {"interrupted": (130, "Ctrl-C.")}
    for file in [package / "errors.py", *sorted(package.rglob("*.py"))]:
        parts = file.relative_to(package.parent).with_suffix("").parts
        # A recipe's errors end its own process, and reach the user as a job's diagnosis.
        if "recipes" in parts or not re.search(r'(?m)^    code(: str)? = "', file.read_text()):
            continue
        for kind in vars(import_module(".".join(parts).removesuffix(".__init__"))).values():
            if is_subclass(kind, tunelock.TunelockError) and "code" in vars(kind):
                is_root = kind is tunelock.TunelockError
                text = "Any other failure." if is_root else own_docstring(kind)
                found.setdefault(kind.code, (kind.exit_code, text))
    ordered = sorted(found.items(), key=lambda item: (item[1][0], item[0]))
    return [(f"`{code}`", str(exit_code), text) for code, (exit_code, text) in ordered]


# Python.

PYTHON_INTRODUCTION = """\
This page is the list of public names. Whatever it does not list may change in any release.
[From Python](../topics/python.md) has examples.

A function takes its command's flags as keywords, except that `--set` is `overrides`,
`--skip-check` is `skip_checks`, and `--no-wait` is `wait=False`. A run is given as text, such
as `report.run`."""

FLOWS_INTRODUCTION = """\
Import these from `tunelock.flows`. A deployment names a flow by its entry point. To put tunelock's
tasks among your own, use `stages`: the modules of `tunelock.tasks` are not public."""

RESULTS_INTRODUCTION = """\
The types that the functions return, and the types of their fields. Most are pydantic models, so
`model_dump()` gives a dict."""

PROGRAMS = """\
Each recipe also [runs by itself](../topics/recipes.md#changing-a-recipe), as
`python -m tunelock.recipes.sft CONFIG.json`, and likewise `dpo`, `kto` and `grpo`."""

BACKEND_INTRODUCTION = """\
A backend imports these from `tunelock.backends.base`.
[Add a backend](../../CONTRIBUTING.md#add-a-backend) has a whole one."""

BACKEND_CONSTANTS = {
    "Ending": f"The type of `JobStatus.ending`: one of {codes(get_args(base.Ending))}.",
    "UNBUILT_IMAGE": "The `image` of the draft job that `check` gets, if it is still to be built.",
}

PUBLIC_PROPERTIES = {"exit_code", "failures", "passed"}
"""The properties of result types that are public, beside their fields."""
ONLY_MEMBERS = {
    base.Job: [
        "run",
        "name",
        "attempt",
        "store",
        "runtime",
        "paths",
        "image",
        "nodes",
        "secrets",
        "limited",
    ],
    tunelock.Scores: ["run", "write"],
    tunelock.TunelockError: ["message", "hint", "code", "exit_code"],
    tunelock.RunFailed: ["report"],
}
"""The classes that have further members, which are tunelock's own."""
BACKEND_PARTS = (optional.Images, optional.Machines, optional.Pricing, optional.Checks)
EXPORTED = {name: getattr(tunelock, name) for name in tunelock.__all__}


class PythonPage:
    """Describes the exported names, and each of tunelock's types that they lead to."""

    def __init__(self) -> None:
        self.types: list[type] = []
        self.done: set[type] = set()

    def __iter__(self) -> Iterator[str]:
        errors = [e for e in vars(tunelock.errors).values() if is_subclass(e, Exception)]
        yield from ("# Python reference", PYTHON_INTRODUCTION)
        titles = ("Functions", "Flows", "Recipes", "Results", "Errors", "Backends")
        yield " · ".join(f"[{title}]({anchor(title)})" for title in titles)

        yield "## Functions"
        for name, found in ({"run": tunelock.run} | EXPORTED).items():
            if inspect.isfunction(found):
                yield from self.function(f"tunelock.{name}", found)
        yield from self.function("tunelock.job.diagnosis.diagnose", diagnose)

        yield "## Flows"
        yield FLOWS_INTRODUCTION
        for name in tunelock.flows.__all__:
            found = getattr(tunelock.flows, name)
            yield from self.function(f"tunelock.flows.{name}", getattr(found, "fn", found))
            if hasattr(found, "fn"):
                yield f"Entry point: `{found.fn.__module__}.{name}`"

        yield from ("## Recipes", PROGRAMS)

        yield from ("## Results", RESULTS_INTRODUCTION)
        first = [tunelock.RunReport, tunelock.Verdict, tunelock.Handle]
        exported = [kind for kind in EXPORTED.values() if isinstance(kind, type)]
        self.types = [*first, *(k for k in exported if not issubclass(k, Exception)), *self.types]
        # Describing a type adds those of its fields to the list.
        for kind in self.types:
            yield from self.describe(kind)

        yield "## Errors"
        for kind in (tunelock.TunelockError, tunelock.RunFailed):
            yield from self.describe(kind)
        yield "### tunelock.errors"
        yield "`InputError` is also `tunelock.InputError`."
        rows = [
            (f"`{e.__name__}`", f"`{e.__bases__[0].__name__}`", f"`{e.code}`", own_docstring(e))
            for e in errors
            if e is not tunelock.TunelockError
        ]
        yield table(("Class", "Base", "`code`", "Meaning"), rows)

        yield from ("## Backends", BACKEND_INTRODUCTION)
        for kind in (base.Backend, *BACKEND_PARTS):
            yield from self.describe(kind)
        for name in sorted(base.__all__, key=str.lower):
            found = getattr(base, name)
            if inspect.isfunction(found):
                yield from self.function(name, found)
            elif isinstance(found, type):
                yield from self.describe(found)
            else:
                yield from (f"### {name}", described(BACKEND_CONSTANTS.get(name), name))

    def function(self, name: str, function: Callable[..., Any]) -> Iterator[str]:
        text, _, arguments = (inspect.getdoc(function) or "").partition("Args:")
        parameters, returned = self.signature(function)
        if inspect.isgeneratorfunction(getattr(function, "__wrapped__", None)):
            returned = returned.replace("Iterator", "ContextManager")
        start = f"{'async ' * inspect.iscoroutinefunction(function)}{name.rpartition('.')[2]}("
        line = f"{start}{', '.join(parameters)}) -> {returned}"
        if len(line) > 100:
            line = "\n".join([start, *(f"    {each}," for each in parameters), f") -> {returned}"])
        yield from (f"### {name}", f"```text\n{line}\n```")
        yield link_commands(described(text, name))
        if pairs := re.findall(r"(?ms)^    (\w+): (.*?)(?=^    \w|\Z)", arguments):
            rows = [(f"`{key}`", described(meaning, key)) for key, meaning in pairs]
            yield table(("Parameter", "Meaning"), rows)

    def signature(self, function: Callable[..., Any]) -> tuple[list[str], str]:
        """Return a function's parameters and its return type, as text."""
        hints, parameters = type_hints(function), []
        for name, given in inspect.signature(function).parameters.items():
            if name in ("self", "cls"):
                continue
            is_keyword = given.kind in (given.KEYWORD_ONLY, given.VAR_KEYWORD)
            if is_keyword and not any(each.startswith("*") for each in parameters):
                parameters.append("*")
            if given.kind is given.VAR_KEYWORD:
                flags = type_hints(get_args(hints[name])[0])
                parameters += [f"{key}: {self.format_type(h)} = ..." for key, h in flags.items()]
                continue
            default = "" if given.default is given.empty else f" = {given.default!r}"
            default = default.replace("'", '"')
            star = "*" * (given.kind is given.VAR_POSITIONAL)
            parameters.append(f"{star}{name}: {self.format_type(hints[name])}{default}")
        return parameters, self.format_type(hints["return"])

    def describe(self, kind: type) -> Iterator[str]:
        if kind in self.done:
            return
        self.done.add(kind)
        yield f"### {kind.__name__}"
        exported = f" Import it as `tunelock.{kind.__name__}`." * (kind in EXPORTED.values())
        yield link_commands(own_docstring(kind)) + exported
        if rows := [self.member(kind, name) for name in members(kind)]:
            yield table(("Member", "Type", "Meaning"), rows)

    def member(self, kind: type, name: str) -> tuple[str, str, str]:
        """Return the row of a field, a property or a method."""
        found = inspect.getattr_static(kind, name, None)
        found = getattr(found, "__func__", found)
        # A TypedDict does not know its base.
        texts = field_docstrings(RunSummary if kind is ListedRun else kind) | field_docstrings(kind)
        label, text = name, texts.get(name)
        if isinstance(found, property):
            hint, text = type_hints(found.fget)["return"], found.__doc__
        elif inspect.isfunction(found):
            names = [re.sub(r": .*?( = |$)", r"\1", p) for p in self.signature(found)[0]]
            label = f"{name}({', '.join(names).replace(' = ', '=')})"
            label = f"async {label}" if inspect.iscoroutinefunction(found) else label
            hint, text = type_hints(found)["return"], found.__doc__
        else:
            hint = type_hints(kind)[name]
        text = described(text, f"{kind.__name__}.{name}")
        if getattr(found, "__isabstractmethod__", False):
            text = f"**Required.** {text}"
        elif kind in (base.Backend, *BACKEND_PARTS) and isinstance(found, int | float):
            text += f" By default `{found}`."
        shown = f"`{self.format_type(hint)}`"
        own = next((part for part in parts_of(hint) if is_own_type(part)), None)
        return f"`{label}`", f"[{shown}]({anchor(own.__name__)})" if own else shown, text

    def format_type(self, hint: Any) -> str:
        """Write a type the same way on every Python, and note those that need a description."""
        origin, inner = get_origin(hint), get_args(hint)
        if origin is Literal:
            return " | ".join(f'"{choice}"' for choice in inner)
        if origin in (Union, UnionType):
            return " | ".join(map(self.format_type, inner))
        if origin is ClassVar:
            return self.format_type(inner[0])
        if origin is os.PathLike:
            return "PathLike"
        if origin is not None:
            return f"{origin.__name__}[{', '.join(map(self.format_type, inner))}]"
        if is_own_type(hint):
            self.types.append(hint)
        names = {NoneType: "None", Any: "Any", Self: "Self", ...: "..."}
        return names.get(hint) or hint.__name__


def type_hints(thing: Any) -> dict[str, Any]:
    if is_subclass(thing, BaseModel):
        return {name: field.annotation for name, field in thing.model_fields.items()}
    # `api` imports these only for type checkers.
    return get_type_hints(thing, localns={**EXPORTED, "Axes": Axes})


def is_own_type(hint: Any) -> bool:
    is_class = get_origin(hint) is None and isinstance(hint, type)
    # A job's paths are tunelock's own, except the one that its description names.
    return is_class and hint.__module__.startswith("tunelock") and "store" not in hint.__module__


def members(kind: type) -> list[str]:
    """Return the public members of a class. Those of a result type are mostly its fields."""
    if kind in ONLY_MEMBERS:
        return ONLY_MEMBERS[kind]
    if issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind) or is_typeddict(kind):
        fields = list(type_hints(kind))
        return [*fields, *sorted(PUBLIC_PROPERTIES & vars(kind).keys() - set(fields))]
    names = dict.fromkeys([*inspect.get_annotations(kind), *vars(kind)])
    public = [name for name in names if not name.startswith("_")]
    return sorted(public, key=lambda name: name not in getattr(kind, "__abstractmethods__", ()))


def link_commands(text: str) -> str:
    return re.sub(r"`tunelock (\w+)[^`]*`", r"[\g<0>](commands.md#tunelock-\1)", text)


def pages() -> Mapping[str, str]:
    """Return the text of each page by its file name."""
    blocks = {"spec.md": SpecPage(), "commands.md": commands_page(), "python.md": PythonPage()}
    return {name: "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    try:
        for name, text in pages().items():
            (FOLDER / name).write_text(text, encoding="utf-8")
    except UndescribedError as error:
        sys.exit(str(error))
