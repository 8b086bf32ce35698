"""What a config needs from a file."""

from dataclasses import dataclass

from pmle.config.schema import DataConfig


@dataclass(frozen=True)
class Request:
    options: DataConfig
    wanted: tuple[str, ...]  # every column that it names
    observed: tuple[str, ...]  # empty if the file must show which column that is
    as_text: tuple[str, ...] = ()
    as_numbers: tuple[str, ...] = ()
    excepted: tuple[str, ...] = ()  # not observed, whatever the file shows

    @property
    def named(self) -> tuple[str, ...]:
        """The names by which the header can be found."""
        return (*self.wanted, *self.excepted)

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.wanted if self.observed else None
