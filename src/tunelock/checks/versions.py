"""Checks that the requirements agree with each other, and with the image's Python and torch."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tunelock.checks.environment import Environment
from tunelock.checks.packages import wanted_packages
from tunelock.checks.subject import Subject
from tunelock.findings import Finding
from tunelock.source.floors import (
    RECIPES_NEED,
    TRL_NEEDS,
    first_torch_for,
    floor,
    torch_of_companion,
)
from tunelock.spec.image import STOCK

_CHECK = "versions"
_OLDEST_PYTHON = Version("3.8")
_PATCH_RELEASES = range(10)
_ZERO = Version("0")


def may_conflict(subject: Subject) -> bool:
    """Return whether the job has a recipe, requirements or an image whose versions may conflict."""
    job, environment = subject.job, subject.environment
    has_versions = job.is_recipe or environment.installed or environment.image.uri != STOCK
    return job.has_runner and bool(has_versions)


def check_versions(subject: Subject) -> Iterator[Finding]:
    environment = subject.environment
    versions = _Versions(environment)
    problems = [
        *versions.contradictions(),
        *versions.against_python(),
        *versions.against_torch(),
        *versions.against_trl(),
        *(versions.against_recipes() if environment.job.is_recipe else ()),
    ]
    yield from problems or [versions.summary()]


class _Versions:
    """Compares the versions that the requirements ask for with those that are present."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._place = environment.place
        self._present = {
            name: Version(text) for name, text in environment.contents.versions.items()
        }
        self._asked: dict[str, SpecifierSet] = {}
        for given in environment.requirements:
            self._asked[given.name] = self._asked.get(given.name, SpecifierSet()) & given.specifier
        for given in environment.constraints:
            if given.name in self._asked:
                self._asked[given.name] &= given.specifier
        self._least = {
            name: least for name, asked in self._asked.items() if (least := _least(asked))
        }

    def contradictions(self) -> Iterator[Finding]:
        for name, asked in self._asked.items():
            if asked.is_unsatisfiable():
                problem = f"No version of {name} is {' and '.join(sorted(map(str, asked)))}."
                yield _failed(problem, "Keep one of these in the requirements and constraints.")

    def against_python(self) -> Iterator[Finding]:
        python = self._present.get("python")
        if python is None:
            return
        has = f"{self._place} has Python {python}"
        if python < _OLDEST_PYTHON:
            yield _failed(f"A job needs Python {_OLDEST_PYTHON}, and {has}.", "Use a newer image.")
        elif too_new := self._highest_floor("python", python):
            yield _failed(
                f"{too_new}, and {has}.", "Use a newer Python, or require older releases."
            )
        first, most = first_torch_for(python), _most(self._asked.get("torch"))
        if first and most and most < first:
            yield _failed(
                f"{self._pin('torch')} has no build for Python {python}, which {self._place} has.",
                f"Require torch {first} or newer, or use an older Python.",
            )

    def against_torch(self) -> Iterator[Finding]:
        present, asked = self._present.get("torch"), self._asked.get("torch")
        stays = present is not None and (asked is None or _admits(asked, present))
        torch = present if stays else _most(asked)
        has = f"{self._place} has torch {present}"
        if not stays:
            has = f"the requirements ask for {self._pin('torch')}"
        if present and not stays:
            yield Finding(
                _CHECK,
                "warning",
                f"{self._pin('torch')} replaces the torch {present} of {self._place}: gigabytes "
                "to download, and its CUDA may not suit the driver.",
                "Take torch out of the requirements, or use an image with that version.",
            )
        if torch is None:
            return
        remedy = "Use an image with a newer torch" if stays else "Require a newer torch"
        oldest = Version(RECIPES_NEED["torch"])
        if self._environment.job.is_recipe and torch < oldest:
            yield _failed(f"The recipes need torch {oldest} or newer, and {has}.", f"{remedy}.")
        elif too_new := self._highest_floor("torch", torch):
            given = has if stays else f"they ask for {self._pin('torch')}"
            yield _failed(f"{too_new}, and {given}.", f"{remedy}, or require older releases.")
        for name, least in self._least.items():
            paired = torch_of_companion(name, least) if _is_one_minor(self._asked[name]) else None
            if paired and asked and not _admits(asked, paired):
                problem = f"{self._pin(name)} is built for torch {paired}, not {asked}."
                yield _failed(problem, "Require a matching pair.")
            elif paired and stays and paired.release != torch.release[:2]:
                problem = f"{self._pin(name)} brings torch {paired} with it, and {has}."
                yield Finding(_CHECK, "warning", problem, f"Leave {name}'s version open.")

    def against_recipes(self) -> Iterator[Finding]:
        for name in ("transformers", "trl", "peft"):
            needed, asked = Version(RECIPES_NEED[name]), self._asked.get(name)
            most = self._present.get(name) if asked is None else _most(asked)
            if most is None or most >= needed:
                continue
            given = f"{self._place} has {most}"
            if asked is not None:
                given = f"the requirements ask for {self._pin(name)}"
            yield Finding(
                _CHECK,
                "failed" if most.major < needed.major else "warning",
                f"The recipes are written for {name} {needed} or newer, and {given}.",
                f"Require {name}>={needed}, or train with a script of your own.",
            )

    def against_trl(self) -> Iterator[Finding]:
        job, trl = self._environment.job, Version(RECIPES_NEED["trl"])
        newest = _most(self._asked.get("trl"))
        if not (self._least.get("trl", _ZERO) >= trl or (job.is_recipe and (newest or trl) >= trl)):
            return
        for name, needed in TRL_NEEDS.items():
            most = _most(self._asked.get(name))
            if most and most < Version(needed) and (name != "vllm" or name in wanted_packages(job)):
                yield _failed(
                    f"trl {trl} needs {name} {needed} or newer, and the requirements ask for "
                    f"{self._pin(name)}.",
                    f"Require {name}>={needed}, or leave its version open.",
                )

    def summary(self) -> Finding:
        parts = [
            f"{title} {self._present[name]}"
            for name, title in (("python", "Python"), ("torch", "torch"))
            if name in self._present
        ]
        if parts:
            known = f"No conflict is known with the {' and '.join(parts)} of {self._place}."
            return Finding(_CHECK, "ok", known)
        return Finding(
            _CHECK,
            "could_not_check",
            f"It is not known which Python and torch {self._place} has.",
            "See that they suit the requirements."
            if self._environment.name is None
            else "Have its tag say so, like :torch2.13-py312, or set PYTORCH_VERSION in it.",
        )

    def _highest_floor(self, of: str, present: Version) -> str | None:
        """Name the requirement that needs the newest Python or torch, if `present` is too old."""
        floors = {name: floor(of, name, least) for name, least in self._least.items()}
        above = {name: oldest for name, oldest in floors.items() if oldest and oldest > present}
        if not above:
            return None
        name = max(above, key=above.__getitem__)
        title = "Python" if of == "python" else of
        return f"The requirements need {title} {above[name]} or newer for {self._pin(name)}"

    def _pin(self, name: str) -> str:
        return f"{name}{self._asked.get(name, '')}"


def _failed(problem: str, remedy: str) -> Finding:
    return Finding(_CHECK, "failed", problem, remedy)


def _bounds(asked: SpecifierSet, operators: tuple[str, ...]) -> Iterator[tuple[str, Version]]:
    for clause in asked:
        if clause.operator in operators:
            yield clause.operator, Version(Version(clause.version.removesuffix(".*")).base_version)


def _least(asked: SpecifierSet) -> Version | None:
    return max((bound for _, bound in _bounds(asked, ("==", ">=", ">", "~="))), default=None)


def _most(asked: SpecifierSet | None) -> Version | None:
    """Return the highest minor release that may be chosen, if there is a limit."""
    limits = []
    for clause in asked or ():
        for operator, bound in _bounds(SpecifierSet(str(clause)), ("==", "<=", "<", "~=")):
            major, minor = bound.major, bound.minor
            if operator == "<" and bound.micro == 0:
                major, minor = (major, minor - 1) if minor else (max(major - 1, 0), 999)
            elif len(bound.release) == (2 if operator == "~=" else 1 if "*" in str(clause) else 0):
                minor = 999
            limits.append(Version(f"{major}.{minor}"))
    return min(limits, default=None)


def _is_one_minor(asked: SpecifierSet) -> bool:
    least, most = _least(asked), _most(asked)
    return least is not None and most == Version(f"{least.major}.{least.minor}")


def _admits(asked: SpecifierSet, present: Version) -> bool:
    """Return whether a version fits. A tag may omit the patch, and never gives `+cu126`."""
    public = SpecifierSet(",".join(str(clause).partition("+")[0] for clause in asked))
    if len(present.release) > 2:
        return present in public
    return any(Version(f"{present}.{patch}") in public for patch in _PATCH_RELEASES)
