"""The base of every validated configuration."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from dtm_zoo.core.errors import InputError, nearest


class Settings(BaseModel):
    """Frozen, keyword-only settings that refuse an unknown key by naming the nearest one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                valid = nearest(key, cls.model_fields)
                raise ValueError(f"unknown key '{key}'; the nearest valid one is '{valid}'")
        return values

    @classmethod
    def parse(cls, values: Any, origin: object) -> Self:
        """Validate plain data; a fault becomes one line that starts with `origin`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            parts = [str(origin), ".".join(map(str, fault["loc"])), fault["msg"]]
            raise InputError(
                ": ".join(part.removeprefix("Value error, ") for part in parts if part)
            ) from None
