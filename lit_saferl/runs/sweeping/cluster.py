"""Jobs on a Ray cluster. A run's folder travels to its node and back, so no file system need be shared."""

import contextlib
import importlib
import importlib.metadata
import logging
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

import lit_saferl
from lit_saferl.errors import SafeRLError, SettingError, argument
from lit_saferl.files import LOCK, replacing
from lit_saferl.runs.sweeping.job import Job, run_job
from lit_saferl.runs.sweeping.local import ONE_THREAD

RETRIES = 3
"""How often Ray starts a job again after its node or its process has died."""

Files = dict[str, bytes]


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            import ray
        except ImportError:
            raise SafeRLError(
                f'{argument("ray")} needs Ray. In your clone of lit-saferl, on every machine, run: pip install ".[ray]"'
            ) from None
        if not isinstance(address, str) or not address:
            raise SettingError(f"{argument('ray')} must be an address, such as head:6379 or auto, not {address!r}.")
        self._ray, self._owned, self._running = ray, not ray.is_initialized(), set[Any]()
        if self._owned:
            environment = {"py_modules": users_code() or None, "env_vars": ONE_THREAD}
            try:
                ray.init(address, runtime_env=environment, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError, RuntimeError) as error:
                ray.shutdown()
                raise SettingError(
                    f"Cannot join a Ray cluster at {address}: {error} Start one with ray start --head, "
                    "and run this on one of its machines."
                ) from error
        self.cores = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        self._task: Any = ray.remote(max_retries=RETRIES)(_run_remotely)

    def run(self, job: Job, folder: Path) -> str | None:
        accelerator = job.experiment.fit_options()["trainer"]["accelerator"]
        cores = max(job.experiment.arguments.get("workers") or 1, 1)
        task = self._task.options(num_cpus=cores, num_gpus=int(accelerator in ("gpu", "cuda")))
        try:
            self._running.add(result := task.remote(job, _packed(folder), lit_saferl.__version__))
            failure, files = self._ray.get(result)
            self._running.discard(result)
            _unpack(files, folder)
        except (self._ray.exceptions.RayError, OSError) as error:
            return f"{type(error).__name__}: {error}"
        return failure

    def close(self) -> None:
        for result in list(self._running):
            self._ray.cancel(result, force=True)
        if self._owned:
            self._ray.shutdown()


def users_code() -> list[str]:
    """The imported modules and packages that were not installed, and that other machines therefore lack."""
    installed = [Path(each).resolve() for each in (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))]
    found = []
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("lit_saferl", "__main__", "__mp_main__") or not isinstance(module, ModuleType):
            continue
        for path in (Path(each).resolve() for each in _locations(module)):
            packaged = {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, installed))
            module_like = path.stem == name and (path.is_dir() or (path.suffix == ".py" and path.is_file()))
            if not packaged and module_like and not _from_a_wheel(path):
                found.append(str(path))
    return found


def import_entry_points(specs: Iterable[gymnasium.envs.registration.EnvSpec]) -> None:
    """Gymnasium imports an id's module only when it makes the environment, too late for `users_code`."""
    for spec in specs:
        if isinstance(spec.entry_point, str):
            with contextlib.suppress(ImportError, gymnasium.error.Error):
                importlib.import_module(spec.entry_point.partition(":")[0])


def _from_a_wheel(path: Path) -> bool:
    """Whether pip put it there, as with --target or a cluster's environment modules."""
    records = (each.read_text("RECORD") or "" for each in importlib.metadata.distributions(path=[str(path.parent)]))
    return any(line.startswith((f"{path.name}/", f"{path.name},")) for each in records for line in each.splitlines())


def _locations(module: ModuleType) -> list[str]:
    names = vars(module)  # A lazy module answers to any attribute.
    return [each for each in names.get("__path__") or [names.get("__file__")] if isinstance(each, str)]


def _run_remotely(job: Job, files: Files, version: str) -> tuple[str | None, Files]:
    if version != lit_saferl.__version__:
        return f"Its node has lit-saferl {lit_saferl.__version__}, not {version}. Install the same one everywhere.", {}
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(files, folder := Path(scratch, "run"))
        return run_job(job, folder), _packed(folder)


def _packed(folder: Path) -> Files:
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != LOCK]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _unpack(files: Files, folder: Path) -> None:
    # last.ckpt lets a run resume and report.json marks it as finished, so they come after what they rely on.
    for name in sorted(files, key=lambda name: (name == "report.json", name.endswith("last.ckpt"))):
        with replacing(folder / name) as staged:
            staged.write_bytes(files[name])
