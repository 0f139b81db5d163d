"""The workspace that `flowbound init` gives and `flowbound demo` runs. Its files are in `files/`."""

import shutil
from pathlib import Path

from flowbound.core.data import compact
from flowbound.core.definitions.model import Model
from flowbound.errors import Refused
from flowbound.settings import LOCAL_STATE

_FILES = Path(__file__).parent / "files"
_IGNORED = (f"{LOCAL_STATE}/", "__pycache__/")


def create(folder: Path, model: Model | None = None) -> list[Path]:
    """Copy the workspace into `folder`, with `model` in place of the scripted one. Overwrites nothing."""
    names = sorted(path.relative_to(_FILES) for path in _FILES.rglob("*") if path.suffix in (".yml", ".py"))
    for name in names:
        for path in (folder / name, (folder / name).with_suffix(".yaml")):
            if path.exists() or path.is_symlink():
                raise Refused(f"{path} exists already, so nothing was written. Choose another folder.")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_FILES / name, folder / name)
    if model:
        _use_model(folder / "workspace.yml", model)
    _ignore_local_state(folder / ".gitignore")
    return names


def _use_model(path: Path, model: Model) -> None:
    above_models = path.read_text("utf-8").partition("\nmodels:\n")[0]
    settings = model.model_dump(mode="json", exclude_defaults=True)
    lines = "".join(f"    {key}: {compact(value)}\n" for key, value in settings.items())  # JSON is YAML too
    path.write_text(f"{above_models}\nmodels:\n  default:\n{lines}", "utf-8")


def _ignore_local_state(path: Path) -> None:
    present = path.read_bytes() if path.exists() else b""
    missing = b"".join(f"{line}\n".encode() for line in _IGNORED if line.encode() not in present.splitlines())
    path.write_bytes(present + (b"\n" if present and not present.endswith(b"\n") else b"") + missing)
