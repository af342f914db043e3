"""Recognises files that are not source: caches, environments, editor files and secrets."""

import re
from pathlib import Path

from tunelock.home import MARKER as HOME_MARKER
from tunelock.spec.export import MARKER as EXPORT_MARKER
from tunelock.spec.publishing import MARKER as PUBLICATION_MARKER
from tunelock.store.folder import MARKER as STORE_MARKER

SECRET = "looks like a secret"

_VERSION_CONTROL = {".git", ".hg", ".svn", ".jj"}
_OWN_MARKERS = {HOME_MARKER: "tunelock's home", STORE_MARKER: "a tunelock store"}
_MARKERS = {
    **_OWN_MARKERS,
    PUBLICATION_MARKER: "a published model",
    EXPORT_MARKER: "an exported model",
    "pyvenv.cfg": "a virtual environment",
    "conda-meta": "a conda environment",
    "CACHEDIR.TAG": "a cache",
}
_CACHE_FOLDER = re.compile(
    r"__pycache__|__pypackages__|node_modules|.+\.egg-info|\.(.+_)?cache"
    r"|\.(eggs|hypothesis|ipynb_checkpoints|nox|pixi|prefect|terraform|tox)"
)
_EDITOR_FOLDERS = {".idea", ".vscode", ".vs", "__MACOSX"}
_SECRET_FOLDERS = {".aws", ".azure", ".gnupg", ".kube", ".secrets", ".ssh"}
_JUNK_FILE = re.compile(
    r"\.DS_Store|Thumbs\.db|desktop\.ini|nohup\.out|\.coverage|\.nfs[0-9a-f]{8,}"
    r"|\..+\.sw[a-p]|.+\.swp|.+~|\.#.+|#.+#|\._.+|~\$.+|\.~lock\..+|.+:Zone\.Identifier"
)
_SECRET_NAME = re.compile(
    r"""
      \.env([._-].+)? | .+\.env | \.envrc
    | [._]netrc | \.(pypirc|npmrc|pgpass|htpasswd|git-credentials|s3cfg|boto|dockercfg)
    | id_(rsa|dsa|ecdsa|ed25519)([_-][^.]*)?
    | .+\.(key|p12|pfx|ppk|jks|keystore|kdbx|secret|tfstate|tfstate\.backup)
    | (.*[._-])?(credentials|secrets?)(\.(json|ya?ml|toml|ini|cfg|conf|txt|csv))?
    | \.?((hf|huggingface|hub|github|gh|wandb|api|access|auth)[_-]?)?token(\.txt|\.json)?
    | (.*[._-])?(api|wandb|openai)[_-]?keys?(\.(txt|json|ya?ml))?
    | kaggle\.json | kubeconfig | client_secret.*\.json | service[_-]?account.*\.json
    | .*accesskeys\.csv
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|dist)($|[._-])", re.IGNORECASE)
_PRIVATE_KEY = re.compile(rb'(^|"private_key":\s*")-----BEGIN [A-Z ]*PRIVATE KEY', re.MULTILINE)
_MAY_HOLD_A_KEY = {"", ".pem", ".json", ".txt", ".asc"}
_KEY_FILE_BYTES = 16 * 1024


def never_shipped(path: Path, is_folder: bool) -> str | None:
    """Return why an entry is left out even if `.tunelockignore` asks for it, or None."""
    if path.name in _VERSION_CONTROL:
        return "version control"
    return _marked(path, _MARKERS) if is_folder else None


def written_by_tunelock(folder: Path) -> str | None:
    """Return a description of the folder if it is tunelock's home or a store."""
    return _marked(folder, _OWN_MARKERS)


def unwanted_folder(name: str) -> str | None:
    """Return why a folder of this name is left out, or None."""
    if name in _VERSION_CONTROL:
        return "version control"
    if name in _SECRET_FOLDERS:
        return SECRET
    if name in _EDITOR_FOLDERS:
        return "editor or system files"
    return "a cache" if _CACHE_FOLDER.fullmatch(name) else None


def unwanted_file(name: str) -> str | None:
    """Return why a file of this name is left out, or None. `looks_secret` finds secrets."""
    if name in (".gitignore", ".tunelockignore"):
        # The files that they select are hashed, so an edit that selects the same retrains nothing.
        return "an ignore file"
    if name.endswith((".pyc", ".pyo")):
        return "a cache"
    return "editor or system files" if _JUNK_FILE.fullmatch(name) else None


def looks_secret(path: Path, size: int) -> bool:
    """Return whether a file is named like a credential, or holds a private key."""
    if _SECRET_NAME.fullmatch(path.name) and not _TEMPLATE.search(path.name):
        return path.suffix != ".py"
    suffix = path.suffix.lower()
    if suffix != ".pem" and (suffix not in _MAY_HOLD_A_KEY or size > _KEY_FILE_BYTES):
        return False
    content = path.read_bytes()
    if suffix == ".pem" and not re.search(rb"-----BEGIN (CERTIFICATE|PUBLIC KEY)", content):
        return True
    return b"PRIVATE KEY" in content and bool(_PRIVATE_KEY.search(content))


def _marked(folder: Path, markers: dict[str, str]) -> str | None:
    return next((kind for name, kind in markers.items() if (folder / name).exists()), None)
