"""A saved run as the state of a fit."""

from dataclasses import dataclass

from pmle.config import load_config
from pmle.config.schema import Config
from pmle.data.observations import Observations, observe
from pmle.errors import PmleError
from pmle.fitting.prepare import read
from pmle.fitting.state import FitState, Origin
from pmle.model import Model
from pmle.parallel.workers import Workers
from pmle.posterior.sampler import Draws
from pmle.runs import folder


@dataclass(frozen=True)
class _SavedRun:
    run: folder.Run
    config: Config
    origin: Origin | None

    @property
    def is_at_hand(self) -> bool:
        return self.run.manifest["data"]["saved"]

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
        if found.digest != run.manifest["data"]["sha256"]:
            raise PmleError(
                f"{run.path}: its data have changed since it was saved. Restore them, or fit again."
            )
        return found

    def draws(self, group: str, model: Model) -> Draws:
        import xarray

        from pmle.posterior.tree import from_datatree

        file = self.run.path / folder.posterior_file(self.run.result, group)
        try:
            with xarray.open_datatree(file, engine="h5netcdf") as tree:
                return from_datatree(model, tree)
        except (OSError, KeyError, ValueError):
            raise PmleError(
                f"{file}: it is missing or damaged. Restore it, or fit again."
            ) from None


def reopen(run: folder.Run) -> FitState:
    config, data = load_config(run.path / folder.CONFIG), run.manifest["data"]
    origin = data["origin"] and Origin(**data["origin"])
    return FitState(
        config,
        run.result,
        _SavedRun(run, config, origin),
        origin,
        saved_designs=folder.read_json(run.path / folder.DESIGNS),
        saved_fingerprint=data["fingerprint"],
    )
