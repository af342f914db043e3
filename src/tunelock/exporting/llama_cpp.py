"""Finds the user's llama.cpp, and converts and quantizes models with it."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tunelock.errors import InputError, suggest
from tunelock.exporting.programs import run_program
from tunelock.hashing import digest_file, digest_value
from tunelock.home import hash_cache

CONVERTER, QUANTIZER, SERVER = "convert_hf_to_gguf.py", "llama-quantize", "llama-server"

_VARIABLE = "TUNELOCK_LLAMA_CPP"
# What decides a tool's results beside its own file, counted from its folder.
_LIBRARIES = ("libllama*", "libggml*", "../lib/libllama*", "../lib/libggml*")
_MODULES = ("conversion/*.py", "gguf-py/gguf/*.py")


@dataclass(frozen=True)
class LlamaCpp:
    """A built checkout or an installation of llama.cpp."""

    folder: Path | None
    """None means the tools on `PATH`."""

    @classmethod
    def find(cls, given: Path | None) -> "LlamaCpp":
        variable = os.environ.get(_VARIABLE)
        return cls(given or (Path(variable).expanduser().absolute() if variable else None))

    def tool(self, name: str) -> Path:
        places = [self.folder / each for each in (".", "build/bin", "bin")] if self.folder else []
        mode = os.R_OK if name == CONVERTER else os.X_OK
        found = shutil.which(name, mode, os.pathsep.join(map(str, places)) or None)
        if found is None:
            raise InputError(
                f"llama.cpp's {name} is not {f'in {self.folder}' if self.folder else 'on PATH'}.",
                f"Name a built checkout of llama.cpp with --llama-cpp, 'llama_cpp' or {_VARIABLE}.",
            )
        return Path(found).resolve()

    def digest(self, name: str) -> str:
        """Return the hash of a tool and its libraries. Some builds know no version number."""
        tool, patterns = self.tool(name), _MODULES if name == CONVERTER else _LIBRARIES
        files = {file.resolve() for pattern in patterns for file in tool.parent.glob(pattern)}
        hashes = (digest_file(file, hash_cache()) for file in (tool, *files) if file.is_file())
        return digest_value(sorted(hashes))

    def check_types(self, names: Iterable[str]) -> None:
        """Refuse a type that this `llama-quantize` does not list."""
        usage = subprocess.run([self.tool(QUANTIZER), "--help"], capture_output=True, text=True)
        known = re.findall(r"(?m)^\s*\d+\s+or\s+(\w+)", usage.stdout)
        for name in names:
            if known and name not in known:
                hint = suggest(name, map(str.lower, known))
                raise InputError(f"llama-quantize has no type {name}.", hint)

    def convert(self, model: Path, file: Path) -> None:
        """Write a model's folder as a GGUF file of 16 bits."""
        run_program(
            CONVERTER,
            [sys.executable, self.tool(CONVERTER), model, "--outfile", file, "--outtype", "auto"],
            "It runs in tunelock's Python, so install there any module that it lacks, such as "
            "sentencepiece. If it does not know the model, update llama.cpp.",
        )

    def quantize(self, source: Path, file: Path, kind: str, *, adds_bos: bool) -> None:
        """Write a file of another type. `adds_bos` is whether a server begins prompts with BOS."""
        override = f"tokenizer.ggml.add_bos_token=bool:{str(adds_bos).lower()}"
        run_program(
            QUANTIZER,
            [self.tool(QUANTIZER), "--override-kv", override, source, file, kind],
            "A type that needs an importance matrix is made by hand, and evaluated with --check.",
        )
