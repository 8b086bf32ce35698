"""A saved run as the state of a fit."""

import io
import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pmle.arrays import Array
from pmle.config import formula, yaml
from pmle.config.load import parse_config, read_config
from pmle.config.schema import Config
from pmle.data.observations import Observations, observe
from pmle.errors import PmleError
from pmle.fitting.prepare import read
from pmle.fitting.state import FitState, Origin
from pmle.model import Model
from pmle.parallel.workers import Workers
from pmle.posterior.sampler import Draws
from pmle.result.encoding import Json
from pmle.runs import folder
from pmle.runs.integrity import AlteredRunError, config_in_report


@dataclass(frozen=True)
class _SavedRun:
    run: folder.Run
    config: Config
    origin: Origin | None

    @property
    def is_at_hand(self) -> bool:
        return self.run.manifest.data.saved

    def observations(self) -> Observations:
        run, config, origin = self.run, self.config, self.origin
        if self.is_at_hand:
            found = observe(config, [run.path / folder.DATA])
        elif origin and origin.exists():
            found = read(config, origin.files(), Workers())
        elif config.data.simulate:
            found = read(config, None, Workers())
        else:
            raise PmleError(
                f"{run.path}: the data were too large to save, and their files are gone. "
                "Restore them."
            )
        if found.digest != run.manifest.data.sha256:
            raise PmleError(
                f"{run.path}: its data have changed since it was saved. Restore them, or fit again."
            )
        if self.is_at_hand:
            return replace(found, index=pd.read_parquet(run.path / folder.DATA, columns=[]).index)
        return found

    @cached_property
    def covariances(self) -> dict[str, Array]:
        if folder.COVARIANCES not in self.run.manifest.checksums:
            return {}
        file, names = self.run.path / folder.COVARIANCES, list(self.run.result.groups) or [""]
        try:
            content = file.read_bytes()
        except OSError:
            raise PmleError(f"{file}: it is missing. Restore it, or fit again.") from None
        self.run.verify(file.name, content)
        with np.load(io.BytesIO(content), allow_pickle=False) as saved:
            return {names[int(number)]: saved[number] for number in saved}

    def draws(self, group: str, model: Model) -> Draws:
        import xarray

        from pmle.posterior.tree import from_datatree

        file = self.run.path / folder.posterior_file(self.run.result, group)
        try:
            self.run.verify(file.name, file.read_bytes())
            with xarray.open_datatree(file, engine="h5netcdf") as tree:
                return from_datatree(model, tree)
        except (OSError, KeyError, ValueError):
            raise PmleError(
                f"{file}: it is missing or damaged. Restore it, or fit again."
            ) from None


def reopen(run: folder.Run) -> FitState:
    file, data = run.path / folder.CONFIG, run.manifest.data
    text = read_config(file) if run.manifest.checksums else _with_codes_quoted(read_config(file))
    config, designs = parse_config(text, file), folder.read_json(run.path / folder.DESIGNS)
    settings = yaml.parse(text, str(file))[0]
    run.verify(folder.CONFIG, settings)
    run.verify(folder.DESIGNS, designs)
    if "incomplete" not in config.data.model_fields_set:  # the first runs dropped such rows
        dropping = config.data.model_copy(update={"incomplete": "drop"})
        config = config.model_copy(update={"data": dropping})
    origin = Origin(data.origin.folder, data.origin.pattern) if data.origin else None
    state = FitState(
        config,
        run.result,
        _SavedRun(run, config, origin),
        origin,
        saved_designs=designs,
        saved_fingerprint=list(data.fingerprint),
    )
    if not run.manifest.checksums:
        reported = config_in_report(run.path)
        if reported and yaml.parse(_with_codes_quoted(reported), str(file))[0] != settings:
            raise AlteredRunError.at(file)
        if not _declares_its_result(state):
            raise AlteredRunError(
                f"{run.path}: its {folder.CONFIG}, {folder.DESIGNS} and {folder.RESULT} are no "
                "longer of one model. Restore them, or fit again."
            )
        # The first runs took dates and percentages for factors, and still do when repeated.
        state.config = config.with_factors(_unmarked_factors(designs))
        state.source = _SavedRun(run, state.config, origin)
    return state


def _unmarked_factors(designs: Json) -> tuple[str, ...]:
    """The covariates that had levels without standing inside C()."""
    names = {
        name
        for of_group in designs.values()
        for text, design in of_group.items()
        for name in design["levels"]
        if name not in formula.inspect(text).factors
    }
    return tuple(sorted(names))


def _with_codes_quoted(config: bytes) -> bytes:
    """The first runs wrote a code such as `??` in data.missing without the quotes it needs."""

    def quoted(codes: re.Match[bytes]) -> bytes:
        return re.sub(rb"(?<=[\[ ])(\?[^\s,'\]]+)(?=[,\]])", rb"'\1'", codes[0])

    return re.sub(rb"(?m)^  missing: \[[^\]]*\]", quoted, config)


def _declares_its_result(state: FitState) -> bool:
    """Whether the config and designs give the family and the parameters that were estimated."""
    usable = state.result.usable_groups
    part = state.group(next(iter(usable))) if usable else state
    if not part.result.is_usable:
        return True
    try:
        model, result = part.model, part.result
        is_estimated = all(entry.label in result.parameters for entry in model.entries)
    except (LookupError, TypeError, ValueError, AttributeError):
        return False
    has_its_size = result.components in (None, model.count)
    return model.family_name == result.model.family and is_estimated and has_its_size
