"""Model files: a zip of raw arrays and one JSON document. They hold no pickle and no code."""

import dataclasses
import hashlib
import io
import json
import typing
import zipfile
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from skysift.config.base import Settings, list_builtin_files, locate_file, validate_settings
from skysift.config.recipe import list_builtin_recipes
from skysift.errors import SkysiftError, summarise_error
from skysift.models.model import Model
from skysift.models.stored_names import FORMAT_2_KEYS, STORED_CLASSES
from skysift.tables.publishing import Destination, write_atomically

MODEL_FORMAT = 2
MODEL_SUFFIX = ".skysift"
MAX_BYTES = 256 << 20
"""The maximum size of a model file, compressed or uncompressed."""

_DOCUMENT_NAME = "model.json"
_MAX_DOCUMENT_BYTES = 4 << 20
_ARRAY_DTYPES = ("<f4", "<f8", "<i8")


@dataclasses.dataclass(frozen=True)
class LoadedModel:
    """`hash` is the SHA-256 of the model file."""

    model: Model
    hash: str


def get_model_format(value: Any) -> int:
    """Return the oldest format that can hold `value`."""
    return 2 if any(getattr(value, key, None) for key in FORMAT_2_KEYS) else 1


def serialise_model(value: Any) -> bytes:
    """The same model always gives the same bytes."""
    arrays: dict[str, bytes] = {}
    document = {"format": get_model_format(value), "model": _encode_value(value, "arrays", arrays)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_DOCUMENT_NAME: json.dumps(document, indent=1).encode(), **arrays}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1 if len(content) > 1 << 20 else 9)
    return buffer.getvalue()


def compute_model_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def save_model(content: bytes, destination: Destination) -> None:
    with write_atomically(destination) as temporary_path:
        temporary_path.write_bytes(content)


def list_shipped_models() -> dict[str, Path]:
    return list_builtin_files("models/shipped", MODEL_SUFFIX)


def is_model_file(path: Path) -> bool:
    if not path.is_file() or not zipfile.is_zipfile(path):
        return path.suffix.lower() == MODEL_SUFFIX
    with zipfile.ZipFile(path) as archive:
        return _DOCUMENT_NAME in archive.namelist()


def load_model(source: object) -> LoadedModel:
    """`source` is a shipped model's name, the path of a model file, a `Model`, or the result of `train`."""
    source = getattr(source, "model", source)
    if isinstance(source, Model):
        return LoadedModel(source, compute_model_hash(serialise_model(source)))
    shipped = list_shipped_models()
    if str(source) in list_builtin_recipes().keys() - shipped.keys() and not Path(str(source)).is_file():
        raise SkysiftError(
            f"'{source}' is a recipe, which has no shipped model. Train one with "
            f"`skysift train TABLE --recipe {source} -o MODEL`, or use {', '.join(shipped)}."
        )
    return LoadedModel(*read_model_file(locate_file(source, shipped, "model"), Model))


def read_model_file(path: Path, root_type: type) -> tuple[Any, str]:
    """Return the stored instance of `root_type`, and the file's hash."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
        content = path.read_bytes()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MAX_BYTES or archive.getinfo(_DOCUMENT_NAME).file_size > _MAX_DOCUMENT_BYTES:
                raise ValueError(f"its uncompressed size exceeds the limit of {MAX_BYTES >> 20} MB")
            document = json.loads(_read_member(archive, _DOCUMENT_NAME))
            if (version := document["format"]) in range(1, MODEL_FORMAT + 1):
                return _decode_value(document["model"], root_type, "arrays", archive), compute_model_hash(content)
            if not isinstance(version, int) or version < MODEL_FORMAT:
                raise ValueError("its `format` is not a valid version")
    except Exception as error:
        message = f"{path} is not a skysift model, or is damaged: {summarise_error(error)}. Copy or train it again."
        raise SkysiftError(message) from error
    raise SkysiftError(f"{path} has format {version}, and this skysift reads up to {MODEL_FORMAT}. Upgrade skysift.")


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read at most the declared size, whatever the compressed data would expand to."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it uses an unknown compression")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


def _encode_value(value: Any, key_path: str, arrays: dict[str, bytes]) -> Any:
    """Return the JSON form of `value`, and add the bytes of each array to `arrays` under its key path."""
    if isinstance(value, np.ndarray):
        arrays[key_path] = value.tobytes()
        return {"dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, Settings):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        stored = STORED_CLASSES[type(value)]
        values = {key: getattr(value, name) for name, key in stored.keys.items()}
        values = {key: item for key, item in values.items() if item is not None or key not in FORMAT_2_KEYS}
        return {"type": stored.name} | {key: _encode_value(values[key], f"{key_path}/{key}", arrays) for key in values}
    return value.item() if isinstance(value, np.generic) else value


def _decode_value(content: Any, annotation: Any, key_path: str, archive: zipfile.ZipFile) -> Any:
    """Only the types in `annotation` are constructed. The file can only select a member of a union."""
    if union_members := typing.get_args(annotation):
        if content is None and NoneType in union_members:
            return None
        classes = {STORED_CLASSES[member].name: member for member in union_members if member is not NoneType}
        return _decode_value(content, classes[content["type"]], key_path, archive)
    if annotation is np.ndarray:
        if content["dtype"] not in _ARRAY_DTYPES:
            raise ValueError(f"{key_path} has an unsupported dtype")
        return np.frombuffer(_read_member(archive, key_path), content["dtype"]).reshape(content["shape"]).copy()
    if issubclass(annotation, Settings):
        return validate_settings(content, annotation, key_path.removeprefix("arrays/"))
    if annotation in STORED_CLASSES:
        hints, keys = typing.get_type_hints(annotation), list(STORED_CLASSES[annotation].keys.items())
        keys = [(name, key) for name, key in keys if key in content or key not in FORMAT_2_KEYS]
        fields = {name: _decode_value(content[key], hints[name], f"{key_path}/{key}", archive) for name, key in keys}
        return annotation(**fields)
    if not isinstance(content, int | float) or not abs(content) < 1e12:
        raise ValueError(f"{key_path} is not a number between -1e12 and 1e12")
    return annotation(content)
