"""The workings of a saved run."""

from pmle.config import load_config
from pmle.data.observations import Observations, observe
from pmle.errors import PmleError
from pmle.fitting.prepare import read
from pmle.fitting.workings import Origin, Workings
from pmle.model import Model
from pmle.parallel.workers import Workers
from pmle.posterior.sampler import Draws
from pmle.runs import folder


def reopen(run: folder.Run) -> Workings:
    config, data = load_config(run.path / folder.CONFIG), run.manifest["data"]
    origin = data["origin"] and Origin(**data["origin"])

    def observations() -> Observations:
        if data["saved"]:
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
        if found.digest != data["sha256"]:
            raise PmleError(
                f"{run.path}: its data have changed since it was saved. Restore them, or fit again."
            )
        return found

    def draws(group: str, model: Model) -> Draws:
        import xarray

        from pmle.posterior.tree import from_datatree

        file = run.path / folder.posterior_file(run.result, group)
        try:
            with xarray.open_datatree(file, engine="h5netcdf") as tree:
                return from_datatree(model, tree)
        except (OSError, KeyError, ValueError):
            raise PmleError(
                f"{file}: it is missing or damaged. Restore it, or fit again."
            ) from None

    designs = folder.read_json(run.path / folder.DESIGNS)
    return Workings(
        config, run.result, observations, origin, None, draws, designs, data["fingerprint"]
    )
