"""Corrections to how files are read. A run keeps the version of the rules that it was trained with."""

from dataclasses import dataclass, field

KEPT_READING = "this run keeps the reading that it was trained with"


@dataclass
class Corrections:
    version: int
    warnings: list[str] = field(default_factory=list)

    def apply(self, since: int, fault: str) -> bool:
        """Ask where a file meets a `fault` that was corrected in version `since`."""
        kept = f"{KEPT_READING}, in which {fault}. A new run would correct that."
        if self.version < since and kept not in self.warnings:
            self.warnings.append(kept)
        return self.version >= since
