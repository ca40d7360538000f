"""Which shard of how many a run is."""

import re
from dataclasses import dataclass

from gpuwheel.core.errors import InputError
from gpuwheel.wheelhouse.directories import CellDirectory


@dataclass(frozen=True)
class Shard:
    """One of the runs among which a cell's compiles are divided."""

    number: int
    """Counted from 1."""
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Read "2/4", the second shard of four."""
        match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
        if not match or int(match[2]) < 1:
            tip = "Write its number and how many there are, as in 2/4."
            raise InputError(f"'{text}' is not a shard", tip=tip)
        shard = cls(int(match[1]), int(match[2]))
        if not 1 <= shard.number <= shard.count:
            tip = f"They are numbered from 1/{shard.count} to {shard.count}/{shard.count}."
            raise InputError(f"there is no shard {shard}", tip=tip)
        return shard

    def directory_within(self, cell_directory: CellDirectory) -> CellDirectory:
        """Return where the shard has its logs, apart from all that the cell's own build leaves."""
        return CellDirectory(cell_directory.path / "shards" / f"{self.number}-of-{self.count}")

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"
