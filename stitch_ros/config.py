"""The base class of typed configuration, and its conversion from and to dotted parameter names."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from stitch_ros.errors import InputError

MAX_REPORTED_ERROR_COUNT = 5
_NUMERIC_TYPES = (int, float, int | None, float | None)


class Settings(BaseModel):
    """Immutable values with defaults and limits. Unknown names, NaN and infinity are rejected."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_as_number(cls, value: object, info: ValidationInfo) -> object:
        """Reject values such as `max_speed_m_s: on`, which pydantic would convert to 1.0."""
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation in _NUMERIC_TYPES:
            raise ValueError("Input should be a number")
        return value


class FlatSetting(NamedTuple):
    """One leaf of a nested configuration."""

    value: Any
    description: str


def flatten_settings(settings: BaseModel) -> dict[str, FlatSetting]:
    """Return every leaf of `settings` in declaration order, by dotted name (as in `pose_filter.gate_chi2`)."""
    leaves: dict[str, FlatSetting] = {}
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, BaseModel):
            leaves |= {f"{name}.{leaf_name}": leaf for leaf_name, leaf in flatten_settings(value).items()}
        else:
            leaves[name] = FlatSetting(value, field.description or "")
    return leaves


def validate_settings[Model: BaseModel](model: type[Model], values: object, source: str) -> Model:
    """Build `model` from plain `values`, or raise an InputError that names `source` and the invalid entries."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors(include_url=False)[:MAX_REPORTED_ERROR_COUNT]
        raise InputError(f"{source}: {'; '.join(_describe_error(detail, model) for detail in details)}") from None


def validate_flat_settings[Model: BaseModel](model: type[Model], values: Mapping[str, object], source: str) -> Model:
    """Like `validate_settings`, for `values` with dotted names. The other leaves of a group keep their defaults."""
    return validate_settings(model, _nest_values(model, None, values, source), source)


def describe_unknown_name(name: str, known_names: list[str]) -> str:
    """Return an error message for `name`, with the most similar of `known_names` as a suggestion."""
    suggestions = [known for known in known_names if known.endswith(f".{name}")] or get_close_matches(name, known_names)
    return f"unknown name {name!r}" + (f" (did you mean {suggestions[0]!r}?)" if suggestions else "")


def list_setting_names(model: type[BaseModel]) -> list[str]:
    """Return the dotted name of every leaf of `model`."""
    names = []
    for name in model.model_fields:
        group_type = _get_group_type(model, name)
        names += [f"{name}.{leaf}" for leaf in list_setting_names(group_type)] if group_type else [name]
    return names


def _get_group_type(model: type[BaseModel], name: str) -> type[BaseModel] | None:
    annotation = model.model_fields[name].annotation if name in model.model_fields else None
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None


def _nest_values(
    model: type[BaseModel], default: BaseModel | None, values: Mapping[str, object], source: str
) -> dict[str, object]:
    """Return `values` as nested dictionaries, on top of the fields of `default`."""
    nested: dict[str, object] = dict(default or {})
    values_by_group: dict[str, dict[str, object]] = {}
    for name, value in values.items():
        group, _, leaf = name.partition(".")
        if leaf and _get_group_type(model, group):
            values_by_group.setdefault(group, {})[leaf] = value
        else:
            nested[name] = value
    for group, group_values in values_by_group.items():
        group_type = _get_group_type(model, group)
        group_default = nested.get(group, model.model_fields[group].get_default(call_default_factory=True))
        if group_type is None or not isinstance(group_default, BaseModel):
            raise InputError(f"{source}: {group} is a group of parameters, and cannot have a value")
        nested[group] = _nest_values(group_type, group_default, group_values, source)
    return nested


def _describe_error(detail: ErrorDetails, model: type[BaseModel]) -> str:
    location = ".".join(str(part) for part in detail["loc"])[:200]
    if detail["type"] == "extra_forbidden":
        return describe_unknown_name(location, list_setting_names(model))
    message = detail["msg"].removeprefix("Value error, ")
    if isinstance(detail["input"], str | float | int):
        message += f", got {detail['input']!r:.60}"
    return f"{location}: {message}" if location else message
