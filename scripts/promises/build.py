"""What Cargo has built, and compiling other source against exactly those libraries.

A Cargo project of its own would choose other features for the dependencies, and so build most of them again.
"""

import json
import os
from collections import defaultdict
from pathlib import Path

from .support import ROOT, WORK, run, scratch


class Build:
    def __init__(self, name: str) -> None:
        """Reads the messages of the build `today` or `released`."""
        self.libraries: dict[str, list[Path]] = defaultdict(list)
        for line in (WORK / f"{name}.json").read_text().splitlines():
            message = json.loads(line)
            if message["reason"] != "compiler-artifact":
                continue
            target = message["target"]
            if target["name"] == "conatus" and message["executable"]:
                self.command = Path(message["executable"])
            self.libraries[target["name"]] += [Path(file) for file in message["filenames"] if file.endswith(".rlib")]

    def library(self, name: str) -> Path:
        found = self.libraries[name]
        if len(found) > 1:
            # Macros have copies of their own. A library names the files that it was compiled against.
            conatus = self.library("conatus").read_bytes()
            found = [file for file in found if file.stem.rpartition("-")[2].encode() in conatus]
        if len(found) != 1:
            raise AssertionError(f"the build has {len(found)} libraries named {name} that go with conatus")
        return found[0]

    def flags(self, crates: list[str]) -> list[str]:
        flags = ["--edition=2024", f"-Ldependency={self.command.parent / 'deps'}"]
        return flags + [f"--extern={name}={self.library(name)}" for name in crates]

    def compile(self, source: Path, crates: list[str], *options: str) -> Path:
        """Makes a program of a file, whose package is taken to be two levels above it."""
        program = scratch() / "program"
        variables = os.environ | {"CARGO_MANIFEST_DIR": str(source.parent.parent)}
        run("rustc", source, "-o", program, *self.flags(crates), *options, folder=ROOT, variables=variables)
        return program
