"""The keys of an `hf_jobs` target."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tunelock.backends.options import Exact, Hourly, PublicVariable, Seconds
from tunelock.spec.fields import SECONDS_IN, Section, Text, one_or_many, shorthand

_VOLUME = re.compile(
    r"hf://(?:(?P<type>bucket|dataset|model|space)s/)?(?P<source>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>[^/:]+))?(?:/(?P<path>[^:]*))?:(?P<mount_path>/[^:]*)(?::(?P<mode>ro|rw))?"
)


def _label(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", text):
        raise ValueError(f"{text!r} is no label. Use up to 100 letters, digits, '-' and '_'")
    return text


def _own_label(key: str) -> str:
    if key == "name" or key.startswith("tunelock"):
        raise ValueError(f"tunelock finds its jobs by the label {key!r}. Choose another")
    return key


def _namespace(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name) or name == "me":
        raise ValueError(f"{name!r} is no user or organisation. Leave it out to mean yourself")
    return name


def _parse_volume(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = _VOLUME.fullmatch(value)
    if found is None:
        raise ValueError(
            f"{value!r} is not a volume. Write it like hf://datasets/owner/name:/data "
            "or hf://buckets/owner/name/folder:/scratch:rw"
        )
    parts = {key: text for key, text in found.groupdict().items() if text}
    return {"type": "model", "read_only": parts.pop("mode", "ro") == "ro", **parts}


Label = Annotated[Exact, AfterValidator(_label)]


class Volume(Section):
    """A repository or a bucket, mounted with the submitter's rights.

    It may also be written as one text, like `hf://datasets/owner/name@revision/folder:/data` or
    `hf://buckets/owner/name:/scratch:rw`.
    """

    type: Literal["bucket", "dataset", "model", "space"]
    """What kind of thing `source` is."""
    source: Text = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    """Its name on the Hub, as `owner/name`."""
    mount_path: Text
    """Where the job sees it."""
    revision: Exact | None = None
    """A repository's branch, tag or commit."""
    path: Exact | None = None
    """A folder within the source."""
    read_only: bool = True
    """Whether the job may only read it. Only a bucket can be written to."""

    @model_validator(mode="after")
    def _can_be_mounted(self) -> Self:
        if not (self.mount_path.startswith("/") and self.mount_path.strip("/")):
            raise ValueError(f"nothing can be mounted at {self.mount_path!r}. Give one like /data")
        if self.type == "bucket" and self.revision:
            raise ValueError(f"the bucket {self.source} has no revisions. Leave it out")
        if self.type != "bucket" and not self.read_only:
            raise ValueError(f"{self.source} is a {self.type}, and only a bucket can be written to")
        return self


def _distinct_mounts(volumes: list[Volume]) -> list[Volume]:
    places = [volume.mount_path.rstrip("/") for volume in volumes]
    for place in places:
        if places.count(place) > 1:
            raise ValueError(f"two volumes are mounted at {place}. Move one")
    return volumes


class FallbackFlavor(Section):
    """Another flavor to try. A bare value stands for `flavor`."""

    flavor: Text
    """The hardware, as `hf jobs hardware` lists it."""
    price: Hourly | None = None
    """What it costs, in US dollars an hour. By default it is looked up."""


class HfJobsOptions(Section):
    """Runs jobs on Hugging Face Jobs.

    Its default store is `hf://buckets/<namespace>/tunelock`, and an `image` must be public.
    """

    flavor: Text = "a10g-small"
    """The hardware, as `hf jobs hardware` lists it. One job is one machine."""
    price: Hourly | None = None
    """What the flavor costs, in US dollars an hour. By default it is looked up."""
    fallbacks: Annotated[
        list[Annotated[FallbackFlavor, BeforeValidator(shorthand("flavor"))]], one_or_many
    ] = Field(default_factory=list)
    """Other flavors, tried in order when there is no capacity or too little RAM."""
    namespace: Annotated[Text, AfterValidator(_namespace)] | None = None
    """The user or organisation that owns the job and pays for it. By default, the token's user."""
    resource_group: Exact | None = None
    """The id of one of the organisation's resource groups."""
    timeout: Seconds = Field(SECONDS_IN["d"], ge=1)
    """The longest that one job may run."""
    scheduling_timeout: Seconds | None = Field(None, ge=5, le=SECONDS_IN["d"])
    """The longest wait for hardware. By default it is the Hub's, or `15m` with `fallbacks`."""
    volumes: Annotated[
        list[Annotated[Volume, BeforeValidator(_parse_volume)]],
        one_or_many,
        AfterValidator(_distinct_mounts),
    ] = Field(default_factory=list)
    """Repositories and buckets to mount, like `hf://datasets/owner/name:/data`."""
    labels: dict[Annotated[Label, AfterValidator(_own_label)], Label] = Field(default_factory=dict)
    """The job's labels, beside `name`, `tunelock` and `tunelock-run`."""
    environment: dict[PublicVariable, Exact] = Field(default_factory=dict)
    """The container's variables, which the namespace's members can read.

    `train.env` wins over them.
    """
    poll_seconds: float = Field(20, gt=0)
    """How often the job is asked about."""

    @property
    def choices(self) -> list[FallbackFlavor]:
        """The flavor, and then its fallbacks."""
        return [FallbackFlavor(flavor=self.flavor, price=self.price), *self.fallbacks]

    def choosing(self, first: FallbackFlavor, *others: FallbackFlavor) -> Self:
        """Return these options with another flavor and other fallbacks."""
        return self.model_copy(update={**dict(first), "fallbacks": list(others)})
